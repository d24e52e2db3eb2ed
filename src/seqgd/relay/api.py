"""The steps of a relay as functions. Each command of `seqgd relay` calls the one of its name."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from seqgd.data.files.options import ReadOptions
from seqgd.data.files.reader import parse_file
from seqgd.errors import InputError
from seqgd.relay import file as relay_file
from seqgd.relay import results, visits
from seqgd.relay.disclosure import require_min_count
from seqgd.relay.file import RelayFile
from seqgd.relay.options import SITE_READING
from seqgd.relay.results import Result
from seqgd.relay.site import site_name
from seqgd.relay.starting import start_relay
from seqgd.relay.surveys import Survey
from seqgd.settings import OPTIONS, Settings
from seqgd.utils.options import whole_number

PathLike: TypeAlias = str | os.PathLike[str]


def survey(
    file: PathLike,
    out: PathLike,
    *,
    site: str | None = None,
    min_count: int = 1,
    overwrite: bool = False,
    **reading: Any,
) -> Result:
    """At each site, once: write its counts, classes and moments, and none of its rows.

    For all the rows, and for those of each label, a survey holds n, the mean x̄ and the scatter
    Σ (x − x̄)(x − x̄)ᵀ. That is no privacy guarantee: a class of one row is that row.

    Parameters
    ----------
    file : path
        The site's rows, in any format that `seqgd.read` takes.
    out : path
        The survey to write.
    site : str, optional
        The site's name. By default, the file's stem.
    min_count : int, default=1
        Refuse to describe a site, class or level with fewer rows.
    overwrite : bool, default=False
        Replace a survey or relay file at `out`. No other file is ever replaced.
    **reading
        Keywords of `seqgd.read`, such as `label`, `categorical`, `missing` and `weight`. A site is
        one task, so none that splits the rows; and `reference` is an option of `start`.

    Returns
    -------
    dict
        The keys `site`, `rows`, `columns`, `classes`, `class_rows`, `full_moments`, `missing`
        (cells, by column) and `dropped` (rows). They are attributes too, and printing it gives the
        command's text.

    Raises
    ------
    InputError
        The file cannot be read, or has too few rows of some kind.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "north.csv")
    ...     _ = file.write_text("dose,label\\n1,no\\n2,yes\\n3,no\\n4,yes\\n")
    ...     taken = survey(file, f"{folder}/north.survey", min_count=2)
    >>> taken.site, taken.class_rows
    ('north', [2, 2])
    """
    path, target = _path(file), _path(out)
    least = whole_number("min_count", min_count, 1, 10**12)
    options = ReadOptions(**_known(reading, SITE_READING, "survey"))
    relay_file.require_replaceable(target, overwrite)
    parsed = parse_file(path, options)
    taken = Survey.take(parsed, site_name(site, path))
    require_min_count(taken, least)
    relay_file.create(target, taken.to_bytes(), overwrite)
    return results.of_survey(taken, parsed.content.text_encoding)


def start(
    surveys: Iterable[PathLike] | PathLike,
    out: PathLike,
    *,
    reference: str | Iterable[str] | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Result:
    """Anywhere, once: merge the surveys into a relay file, and fix all settings.

    The levels, means, scaling and step size are those that `seqgd.train` would take from the sites'
    rows together.

    Parameters
    ----------
    surveys : paths
        One of each site.
    out : path
        The relay file to write.
    reference : "first" or mapping, optional
        For categorical columns, the level that gets no feature.
    overwrite : bool, default=False
        Replace a survey or relay file at `out`. No other file is ever replaced.
    **settings
        Keywords of `seqgd.train`: `solver` ("gd" or "newton"), `tol`, `steps`, `step_size`, `loss`,
        `intercept`, `scale`, `l2`, `positive`, `start`, `correct_drift`, `proximal`, `class_weight`
        and `task_weight`. Only "newton" can say when the relay has converged.

    Returns
    -------
    dict
        The keys `sites`, `rows`, `features`, `classes`, `steps`, `step_size` and `advice`. They are
        attributes too, and printing it gives the command's text.

    Raises
    ------
    InputError
        The surveys do not fit together, or lack what a setting needs.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "north.csv")
    ...     _ = file.write_text("ward,label\\na,no\\nb,yes\\nc,no\\n")
    ...     _ = survey(file, f"{folder}/s", categorical="ward")
    ...     started = start([f"{folder}/s"], f"{folder}/relay.npz", reference="first")
    >>> started.features
    ['ward=b', 'ward=c']
    """
    paths = [surveys] if isinstance(surveys, str | os.PathLike) else surveys
    target, chosen = _path(out), Settings(**_known(settings, OPTIONS, "start"))
    levels = ReadOptions(reference=reference).reference  # type: ignore[arg-type]
    relay_file.require_replaceable(target, overwrite)
    relay, advice = start_relay([Survey.load(_path(path)) for path in paths], chosen, levels)
    result = results.of_start(relay, advice)
    relay_file.create(target, relay.to_bytes(), overwrite)
    return result


def visit(
    model: PathLike,
    file: PathLike,
    *,
    site: str | None = None,
    update: bool = False,
    **reading: Any,
) -> Result:
    """At a site, again and again: train one stage on its rows, and replace the relay file.

    Under "gd" the stage is K steps w ← w − η ∇L_m(w) on this site's loss [1]_. Under "newton" it
    minimises L_m(w) plus the second-order expansions that the other sites have left.

    Parameters
    ----------
    model : path
        The relay file. It is replaced as a whole, or not at all.
    file : path
        The site's rows.
    site : str, optional
        The site's name. By default, the file's stem.
    update : bool, default=False
        Accept rows that have changed since the site's survey or last visit.
    **reading
        Keywords of `seqgd.read`, but only those that have changed: the relay file remembers them.

    Returns
    -------
    dict
        Of this site: `site`, `rows`, `updated`, `visits`, `loss_rise`, `loss_before`, `loss`,
        `accuracy_before` and `accuracy`. Of the relay: `stage`, `step_size`, `weights`, `coef`,
        `intercept`, and as in `status`, `converged`, `error_bound`, `next` and `behind`. They are
        attributes too, and printing it gives the command's text.

    Raises
    ------
    InputError
        The site is unknown, or its rows have changed.
    RunError
        The stage diverged, or the file cannot be written. Any exception that comes after the file
        was replaced, Ctrl-C too, has a note that the visit was counted.

    References
    ----------
    .. [1] Jung, Cho and Yun, "Convergence and Implicit Bias of Gradient Descent on Continual Linear
       Classification", ICLR 2025. Relays and Newton's method are beyond that paper.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file, model = pathlib.Path(folder, "north.csv"), f"{folder}/relay.npz"
    ...     _ = file.write_text("dose,label\\n1,no\\n2,yes\\n3,no\\n4,yes\\n")
    ...     _ = survey(file, f"{folder}/s")
    ...     _ = start([f"{folder}/s"], model, solver="newton", intercept=True)
    ...     first = visit(model, file)
    >>> first.converged, round(first.coef[0], 3)
    (True, 0.908)
    """
    path, options = _path(file), _known(reading, SITE_READING, "visit")
    with visits.visiting(_path(model), path, site_name(site, path), options, update=update) as done:
        return results.of_visit(*done)


def status(model: PathLike) -> Result:
    """Anywhere, at any time: whether the relay has converged, and which site should go next.

    Under "newton" the relay has converged once every coefficient is provably within `tol` standard
    errors of the pooled model's. The bound needs only the relay file, and holds however long a site
    has been away. Under "gd" there is no bound, so `converged` is never true.

    Parameters
    ----------
    model : path
        The relay file, which is only read.

    Returns
    -------
    dict
        The keys `converged`; `error_bound` (or None); `next` (the site that has waited longest, or
        None if no visit is needed); `behind` (sites that have missed two rounds); `visits` (by
        site); `coef`, `intercept` and `coefficients` (a dictionary for each term, with its standard
        error where that is valid). They are attributes too, and printing it gives the command's
        text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file, model = pathlib.Path(folder, "north.csv"), f"{folder}/relay.npz"
    ...     _ = file.write_text("dose,label\\n1,no\\n2,yes\\n3,no\\n4,yes\\n")
    ...     _ = survey(file, f"{folder}/s")
    ...     _ = start([f"{folder}/s"], model, solver="newton", intercept=True)
    ...     now = status(model)
    >>> now.converged, now.next, now.visits
    (False, 'north', {'north': 0})
    """
    return results.of_status(RelayFile.load(_path(model)))


def _path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A relay works on files, so give a path, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser may raise)


def _known(given: dict[str, Any], known: Collection[str], step: str) -> dict[str, Any]:
    for name in sorted(given.keys() - known):
        homes = dict.fromkeys(SITE_READING, "survey") | dict.fromkeys(
            [*OPTIONS, "reference"], "start"
        )
        where = f" It is an option of `seqgd relay {homes[name]}`." if name in homes else ""
        raise InputError(f"`seqgd relay {step}` does not take `{name}`.{where}")
    return given
