"""`relay.survey`: summing a site's rows, and holding back what would single out a few of them."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from seqgd.data.extended import extended_matrix, extended_names
from seqgd.data.files.options import ReadOptions
from seqgd.data.files.parsed import ParsedFile
from seqgd.data.files.reader import parse_file
from seqgd.data.labels import Label, sorted_labels
from seqgd.errors import InputError, SeqgdWarning
from seqgd.relay import file as relay_file
from seqgd.relay import label_moments
from seqgd.relay.disclosure import as_surveyed, first_few, small_groups
from seqgd.relay.isolation import isolated_rows
from seqgd.relay.label_moments import diagonal_only, moments_of
from seqgd.relay.options import SITE_READING, as_path, known_options
from seqgd.relay.results import Result
from seqgd.relay.site import Site, fingerprint, in_words, site_name
from seqgd.relay.surveys import Survey, fits_whole
from seqgd.settings import Settings
from seqgd.utils.arrays import Matrix
from seqgd.utils.options import whole_number
from seqgd.utils.spectrum import largest_singular_value
from seqgd.utils.tables import TextTable
from seqgd.utils.text import counted, listed, quoted
from seqgd.utils.threads import serial_blas

_MAX_LISTED = 12


def survey(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    site: str | None = None,
    min_count: int = 1,
    positive: Label | Iterable[Label] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Result:
    """Write a site's counts, labels and moments to a survey. Each site does this once.

    For all the rows, and for those of each label, a survey holds their number n, the mean x̄ and the
    scatter Σ (x − x̄)(x − x̄)ᵀ. It holds no rows, but sums over a few rows are close to being those
    rows: give `min_count`, and read the survey with `describe` before it leaves.

    Parameters
    ----------
    file : path
        The site's rows, in any format that `seqgd.read` takes.
    out : path
        The survey to write.
    site : str, optional
        The site's name. By default, the file's stem.
    min_count : int, default=1
        Let nothing single out fewer rows than this. A smaller site, class, level or value of a
        0/1 column is refused. Rows with a rarer gap are left out, and so are cross-products that
        would single out rows. The relay remembers the limit, and checks every visit against it.
    positive : label or list of labels, optional
        Count these labels as the class 1 and all others as −1, before anything is summed.
    overwrite : bool, default=False
        Replace a survey or relay file at `out`. No other file is ever replaced.
    **reading
        Keywords of `seqgd.read`, such as `label`, `categorical`, `missing` and `weight`. A site is
        one task, so it takes none that splits the rows, and `reference` is an option of `start`.

    Returns
    -------
    dict
        The keys `site`, `rows`, `columns`, `classes`, `class_rows`, `full_moments` (whether it
        holds cross-products), `missing` (cells, by column) and `dropped` (rows). They are
        attributes too, and printing it gives the command's text.

    Raises
    ------
    InputError
        The file cannot be read, or has too few rows of some kind.

    Warns
    -----
    SeqgdWarning
        `min_count` left something out, or it was not given and the survey gives away a row.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> rows = "".join(f"{dose},{dose % 3}\\n" for dose in range(12))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "north.csv")
    ...     _ = file.write_text("dose,label\\n" + rows)
    ...     taken = survey(file, f"{folder}/north.survey", min_count=3, positive=[1, 2])
    >>> taken.site, taken.classes, taken.class_rows
    ('north', [-1, 1], [4, 8])
    """
    path, target = as_path(file), as_path(out)
    limit = whole_number("min_count", min_count, 1, 10**12)
    events = Settings(positive=positive).positive  # type: ignore[arg-type]
    options = ReadOptions(**known_options(reading, SITE_READING, "survey"))
    relay_file.require_replaceable(target, overwrite)
    parsed = parse_file(path, options)
    own = Site(parsed.options, fingerprint(parsed), min_count=limit, positive=_checked(events))
    with serial_blas():
        taken = _take(parsed, site_name(site, path), own)
    relay_file.create(target, taken.to_bytes(), overwrite)
    return _result(taken, parsed.content.text_encoding)


def _checked(positive: Iterable[Any] | None) -> tuple[Label, ...] | None:
    if positive is None:
        return None
    labels = tuple(positive)
    if not labels or not all(isinstance(it, Label) and it == it for it in labels):
        raise InputError("`positive` must name at least one label, as text or as a number.")
    return labels


def _take(whole: ParsedFile, name: str, site: Site) -> Survey:
    source, limit = whole.table.place.source, site.min_count
    if whole.content.tasks is not None and len(tasks := whole.content.tasks.values) > 1:
        _warn(
            f"{source} names the tasks {listed(tasks)}, but a site is one task: all these rows are "
            "trained together. To keep them apart, give each a file."
        )
    file = as_surveyed(whole, site)
    if site.positive is not None and 1 not in file.labels.values:
        _warn(
            f"`positive` names none of the labels of {source}, which are "
            f"{listed(sorted_labels(whole.labels.values))}. So this site has no events."
        )
    taken, E = _summed(file, name, replace(site, dropped_rows=file.content.dropped))
    small = small_groups(file, site, max(limit, 2))
    if limit > 1 and small:
        raise InputError(
            f"No survey was written, since `min_count` is {limit:,} and {first_few(small)}. Merge "
            "or leave out such rows, leave the column out with `ignore`, or group the labels with "
            "`positive`."
        )
    if limit > 1:
        return _guarded(taken, file, E)
    if small or (found := _in_all(taken, file, E, 2) or _within_labels(taken, file, E, 2)):
        _warn(
            f"This survey gives away a row, since {first_few(small) or found}. Before it leaves "
            "the site, take it again with a limit such as `min_count=3`."
        )
    return taken


def _summed(file: ParsedFile, name: str, site: Site) -> tuple[Survey, Matrix]:
    """Return the survey with everything that it has room for, and the extended matrix."""
    columns = file.survey()
    E = extended_matrix(file.table, columns)
    full = fits_whole(E.shape[1], columns)
    moments = moments_of(E, file.weights, full=full)
    if not np.isfinite(moments.scatter).all():
        raise InputError(
            f"{columns.source}: the features are so large that their variance overflows. "
            "Divide them."
        )
    counts = np.bincount(file.labels.codes).tolist()
    taken = Survey(
        name=name,
        site=site,
        columns=replace(columns, source=f"site {quoted(name)}"),  # Its path stays at the site.
        labels=dict(zip(file.labels.values, counts, strict=True)),
        moments=moments,
        sigmas=() if full else _sigmas(file, E),
        by_label=label_moments.by_label(E, file.labels.codes, file.weights, full=full),
    )
    return taken, E


def _sigmas(file: ParsedFile, E: Matrix) -> tuple[float, ...]:
    """Return the rows' largest singular values, where a survey needs and can have them.

    With gaps there are none, since the rows then depend on means that are not yet known.
    """
    if file.table.check(allow_missing=True):
        return ()
    return tuple(largest_singular_value(E, ones, file.weights) for ones in (False, True))


def _guarded(taken: Survey, file: ParsedFile, E: Matrix) -> Survey:
    """Return the survey without the cross-products that would single out rows.

    If one label's must go, all labels' do, since the others would give it back by subtraction.
    """
    limit = taken.site.min_count
    without_labels = replace(taken, by_label=tuple(map(diagonal_only, taken.by_label)))
    if found := _in_all(taken, file, E, limit):
        _warn(
            f"The survey was written without cross-products, since {found}, and `min_count` is "
            f"{limit:,}. `solver='newton'` will take one more round, and each visit checks the "
            "terms that the models use."
        )
        moments = diagonal_only(taken.moments)
        return replace(without_labels, moments=moments, sigmas=_sigmas(file, E))
    if found := _within_labels(taken, file, E, limit):
        _warn(
            f"The survey was written without cross-products for each class, since {found}, and "
            f"`min_count` is {limit:,}. Only `class_weight` needs them."
        )
        return without_labels
    return taken


def _in_all(taken: Survey, file: ParsedFile, E: Matrix, limit: int) -> str | None:
    """Say how the cross-products of all rows single out fewer than `limit` rows, if they do."""
    if not taken.full or not (found := isolated_rows(E, file.weights, limit, taken.moments)):
        return None
    names = extended_names(taken.columns)
    return found.described(names)


def _within_labels(taken: Survey, file: ParsedFile, E: Matrix, limit: int) -> str | None:
    """Say how the cross-products of one label single out fewer than `limit` rows, if any do."""
    groups = label_moments.rows_by_label(file.labels.codes)
    for label, rows, moments in zip(taken.labels, groups, taken.by_label, strict=False):
        weights = None if file.weights is None else file.weights[rows]
        if moments.scatter.ndim == 2 and (found := isolated_rows(E[rows], weights, limit, moments)):
            how = found.described(extended_names(taken.columns))
            name = quoted(in_words(label, taken.site.positive))
            return f"among the {counted(len(rows), 'row')} of the class {name}, {how}"
    return None


def _warn(message: str) -> None:
    warnings.warn(message, SeqgdWarning, stacklevel=4)


def _result(taken: Survey, text_encoding: str | None) -> Result:
    names, missing, site = taken.columns.names, taken.missing, taken.site
    document = {
        "site": taken.name,
        "rows": taken.columns.rows,
        "columns": names,
        "classes": list(taken.labels),
        "class_rows": list(taken.labels.values()),
        "full_moments": taken.full,
        "missing": missing,
        "dropped": site.dropped_rows,
    }
    size = f"{taken.columns.rows:,}"
    if site.dropped_rows:
        size += f", and {site.dropped_rows:,} left out for missing cells"
    moments = "means, variances and covariances" if taken.full else "means and variances"
    if taken.by_label and taken.by_label[0].scatter.ndim == taken.moments.scatter.ndim:
        moments += ", in all and for each class"
    elif taken.by_label:
        moments += " in all; means and variances for each class"
    classes = {in_words(it, site.positive): taken.labels[it] for it in sorted_labels(taken.labels)}
    rows = {
        "Site": taken.name,
        "Rows": size,
        "Text encoding": text_encoding,
        "Columns": "unnamed" if names is None else listed(names, _MAX_LISTED),
        "Classes": _tallies(classes),
        "Missing cells": _tallies(missing) or "none",
        "Moments": moments,
        "Minimum count": f"{site.min_count:,}" if site.min_count > 1 else None,
    }
    caution = (
        "A survey holds no rows, but that is no privacy guarantee. `seqgd relay describe` says "
        "everything that it holds."
    )
    return Result(document, TextTable([(k, text) for k, text in rows.items() if text]), caution)


def _tallies(counts: dict[Any, int]) -> str:
    shown = [f"{quoted(name)} ({count:,})" for name, count in list(counts.items())[:_MAX_LISTED]]
    if len(counts) > len(shown):
        return f"{', '.join(shown)} and {len(counts) - len(shown):,} more"
    return ", ".join(shown)
