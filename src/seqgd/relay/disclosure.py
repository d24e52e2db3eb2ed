"""What `min_count` and `positive` do to a site's rows, and what a survey would give away.

docs/disclosure.md says what is checked and what is not.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqgd.data.files.parsed import ParsedFile
from seqgd.data.labelled import Coded
from seqgd.data.labels import Classes, Label, label_key
from seqgd.data.selection import Gaps
from seqgd.data.table import Table
from seqgd.errors import InputError, SeqgdWarning
from seqgd.relay.isolation import DOMINANT_SHARE, isolated_rows, rare_values
from seqgd.relay.site import Site, in_words
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.text import Lookup, counted, quoted

_MAX_LISTED = 8


def as_surveyed(file: ParsedFile, site: Site, classes: Classes | None = None) -> ParsedFile:
    """Return the rows that a site describes: with its labels grouped, and without rare gaps.

    A survey calls the two groups −1 and 1. A visit passes the relay's `classes`, so that the
    groups get labels which those know.
    """
    if site.positive is not None:
        names: tuple[Label, Label] = (-1, 1)
        if classes is not None and classes.groups is not None:
            names = (classes.groups[0][0], classes.groups[1][0])
        file = _with_grouped_labels(file, site.positive, names)
    if site.min_count > 1 and site.reading.missing == "mean":
        # Only the survey says so, since every visit leaves out the same rows.
        file = _without_rare_gaps(file, site.min_count, announce=classes is None)
    return file


def small_groups(file: ParsedFile, site: Site, limit: int) -> list[str]:
    """Describe each class, level or rare value whose count or sums would single out its rows."""
    table, rows = file.table, len(file.labels.codes)
    if rows < limit:
        return [f"the site has {counted(rows, 'row')}"]
    labels = [in_words(label, site.positive) for label in file.labels.values]
    found = list(small_classes(file.labels.codes, labels, file.weights, limit))
    for column, levels in table.levels.items():
        codes = table.cells[:, column]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(levels))
        found += [
            f"the level {quoted(level)} of {column_name(table, column)} has {counted(n, 'row')}"
            for level, n in zip(levels, counts.tolist(), strict=True)
            if 0 < n < limit
        ]
    found += [
        f"{column_name(table, column)} has the same value in all but {counted(n, 'row')}"
        for column, n in rare_values(table.cells, limit)
        if column not in table.levels
    ]
    return found


def small_classes(
    codes: Ints, names: Sequence[Label], weights: Floats | None, limit: int
) -> Iterator[str]:
    """Describe each class that has fewer than `limit` rows, or nearly all its weight in so few."""
    for code, count in enumerate(np.bincount(codes).tolist()):
        name = f"the class {quoted(names[code])}"
        if 0 < count < limit:
            yield f"{name} has {counted(count, 'row')}"
        elif count and weights is not None:
            own = np.sort(weights[codes == code])[::-1]
            if own[: limit - 1].sum() >= DOMINANT_SHARE * own.sum():
                yield f"{name} has nearly all its weight in {counted(limit - 1, 'row')}"


def gap_indicators(table: Table) -> tuple[Ints, Matrix]:
    """Return the columns that have gaps, and a dense matrix that is 1 in each of their gaps."""
    if table.dense:
        columns = np.flatnonzero(np.isnan(table.cells).any(axis=0))
        return columns, np.isnan(table.cells[:, columns]).astype(float)
    columns = np.unique(table.cells.indices[np.isnan(table.cells.data)])
    return columns, np.isnan(table.cells[:, columns].toarray()).astype(float)


def column_name(table: Table, column: int) -> str:
    return quoted(f"x{column}" if table.names is None else table.names[column])


def first_few(findings: Sequence[str]) -> str:
    """Join clauses for a message, and count those that would make it too long."""
    shown = "; ".join(findings[:_MAX_LISTED])
    if len(findings) > _MAX_LISTED:
        return f"{shown}; and {len(findings) - _MAX_LISTED:,} more"
    return shown


def _with_grouped_labels(
    file: ParsedFile, positive: Sequence[Label], names: tuple[Label, Label]
) -> ParsedFile:
    """A site need not have every label in `positive`, so that all sites can give the same list."""
    lookup = Lookup(file.labels.values, label_key)
    is_positive = np.zeros(len(file.labels.values), dtype=np.int64)
    is_positive[[at for at in map(lookup.find, positive) if at is not None]] = 1
    used, codes = np.unique(is_positive[file.labels.codes], return_inverse=True)
    labels = Coded(codes.astype(np.int64), [names[group] for group in used])
    return replace(file, content=replace(file.content, labels=labels))


def _without_rare_gaps(file: ParsedFile, limit: int, *, announce: bool) -> ParsedFile:
    """Leave out the rows that their gaps single out, until none is left.

    Filled with a mean, a rare gap is the only fraction in a column of whole numbers, and so shows
    its row in every cross-product. The same goes for a few rows in which the gaps of two columns
    differ, and for the few rows that have a value where all others lack one.
    """
    columns, gaps = gap_indicators(file.table)
    kept, causes = np.arange(len(gaps)), set[int]()
    while len(kept) >= limit and len(columns):
        counts = gaps[kept].sum(axis=0)
        rarer_side = gaps[kept] == (counts <= len(kept) / 2)
        rare = np.flatnonzero(rarer_side.any(axis=0) & (rarer_side.sum(axis=0) < limit))
        if len(rare):
            rows = np.flatnonzero(rarer_side[:, rare].any(axis=1))
        elif (found := isolated_rows(gaps[kept], None, limit)) is not None:
            rows, rare = found.rows, found.columns
        else:
            break
        kept = np.delete(kept, rows)
        causes.update(columns[rare].tolist())
    left_out = len(gaps) - len(kept)
    if left_out == 0:
        return file

    where = ", ".join(column_name(file.table, column) for column in sorted(causes)[:30])
    cause = f"their gaps in {where} are rarer than `min_count={limit}`, and would single them out"
    if len(kept) == 0:
        raise InputError(f"No rows are left, since {cause}. Leave such columns out with `ignore`.")
    if announce:
        warnings.warn(
            f"The survey and every visit leave out {counted(left_out, 'row')} of {len(gaps):,}: "
            f"{cause}. To keep them, leave such columns out with `ignore`.",
            SeqgdWarning,
            stacklevel=4,
        )
    table, weights = file.table.only(kept), None if file.weights is None else file.weights[kept]
    content = replace(
        file.content,
        table=table,
        labels=file.labels.only(kept),
        weights=weights,
        tasks=None if file.content.tasks is None else file.content.tasks.only(kept),
        gaps=Gaps.of(table, weights, file.content.dropped + left_out),
    )
    return replace(file, content=content)
