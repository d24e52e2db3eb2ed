"""A study's Table 1: each column's values by site and by label, with small counts hidden."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqgd.data.disagreement import MAX_COLUMNS, ColumnSummary, Profile, column_key
from seqgd.data.extended import own_encoding, own_means
from seqgd.data.labels import Label, sorted_labels
from seqgd.data.moments import Moments
from seqgd.data.spelling import level_match
from seqgd.relay.surveys import Survey
from seqgd.utils.arrays import Ints
from seqgd.utils.text import quoted

_level_key = level_match(keep_case=False)


@dataclass(frozen=True)
class _Group:
    """One column in one group of rows. `mass` is the weight of the rows that have a value."""

    rows: int
    mass: float
    summary: ColumnSummary


def profile(survey: Survey) -> Profile:
    """Return what a site is compared by. Labels that the site has grouped say nothing."""
    groups = _groups(survey, survey.moments, survey.columns.rows)
    return Profile(
        source=f"site {quoted(survey.name)}",
        columns={name: group.summary for name, group in groups.items()},
        labels=list(survey.labels) if survey.site.positive is None else [],
        missing=survey.site.reading.missing,
    )


def characteristics(
    surveys: Sequence[Survey], labels: Sequence[Sequence[Label]]
) -> list[dict[str, Any]]:
    """Return, for each column, its `name`, and its entries for `all`, `by_site` and `by_label`.

    `labels` gives each survey's labels under the names that all sites share.
    """
    names: dict[tuple[str, bool], str] = {}
    by_site: dict[tuple[str, bool], dict[str, _Group]] = {}
    by_label: dict[tuple[str, bool], dict[Label, list[_Group]]] = {}
    for survey, shared in zip(surveys, labels, strict=True):
        own, keys = profile(survey), {}
        for name, group in _groups(survey, survey.moments, survey.columns.rows).items():
            key = keys[name] = column_key(name, own), group.summary.levels is None
            names.setdefault(key, name)
            by_site.setdefault(key, {})[survey.name] = group
        parts = zip(shared, survey.by_label, survey.labels.values(), strict=False)
        for label, moments, rows in parts:
            for name, group in _groups(survey, moments, rows).items():
                by_label.setdefault(keys[name], {}).setdefault(label, []).append(group)

    weighted = any(survey.columns.mass is not None for survey in surveys)
    limit, columns = max(survey.site.min_count for survey in surveys), []
    for key, name in names.items():
        pooled = _pooled(list(by_site[key].values()))
        form = _Form.of(pooled, weighted)
        column = {
            "name": name,
            "all": form.entry(pooled),
            "by_site": {site: form.entry(group) for site, group in by_site[key].items()},
            "by_label": None,
        }
        # Under weights a label's sums do not tell its counts, so nor can small ones be found.
        if all(survey.by_label for survey in surveys) and not weighted:
            order = sorted_labels(by_label[key])
            entries = form.hidden_entries([_pooled(by_label[key][it]) for it in order], limit)
            column["by_label"] = dict(zip(map(str, order), entries, strict=True))
        columns.append(column)
    return columns


def cells_to_hide(counts: Ints, limit: int) -> tuple[list[int], list[int]]:
    """Return the rows and columns of a table whose crossings must be hidden. Its totals are known.

    They hold every count between 0 and `limit`. They then grow, as far as the table allows, until
    each line has two hidden cells, and those add up to the limit. No total then fixes a cell.
    """
    small = (counts > 0) & (counts < limit)
    rows, columns = (np.flatnonzero(small.any(axis=axis)).tolist() for axis in (1, 0))

    def extend(table: Ints, lines: list[int], crossing: list[int]) -> bool:
        for line in lines:
            if len(crossing) < 2 or table[line, crossing].sum() < limit:
                # The smallest count is the least loss. An empty cell only serves as the second.
                spare = [at for at in np.argsort(table[line]).tolist() if at not in crossing]
                useful = [at for at in spare if table[line, at] > 0]
                if not useful and len(crossing) < 2:
                    useful = [at for at in spare if table[:, at].any()]
                if useful:
                    crossing.append(useful[0])
                    return True
        return False

    while extend(counts, rows, columns) or extend(counts.T, columns, rows):
        pass
    return rows, columns


@dataclass(frozen=True)
class _Form:
    """How all the entries of one column are laid out."""

    levels: tuple[str, ...]
    two_values: tuple[int, int] | None
    """The values of a 0/1 column or the like. Its mean tells its counts, so it has levels too."""
    weighted: bool

    @classmethod
    def of(cls, pooled: _Group, weighted: bool) -> "_Form":
        two_values = None if weighted else pooled.summary.two_values
        levels = sorted_labels(pooled.summary.levels or two_values or ())
        return cls(tuple(map(str, levels)), two_values, weighted)

    def entry(self, group: _Group) -> dict[str, Any]:
        """The deviation is a sample's, with n − 1, unless the rows have weights."""
        own, levels = group.summary, None
        if self.two_values is not None:
            high = round(own.values * (own.mean - self.two_values[0])) if own.values else 0
            levels = dict(zip(self.levels, (own.values - high, high), strict=True))
        elif own.levels is not None:
            counts = {_level_key(level): count for level, count in own.levels.items()}
            levels = {it: own.levels.get(it, counts.get(_level_key(it), 0)) for it in self.levels}
        deviation = own.deviation
        if not self.weighted:
            deviation *= math.sqrt(own.values / (own.values - 1)) if own.values > 1 else math.nan
        gaps = group.rows - own.values
        return {"mean": own.mean, "deviation": deviation, "levels": levels, "gaps": gaps}

    def hidden_entries(self, groups: Sequence[_Group], limit: int) -> list[dict[str, Any]]:
        """Return the groups' entries, with None for whatever would tell a count below `limit`."""
        entries = [self.entry(group) for group in groups]
        counts = [
            [*(entry["levels"] or {"values": group.summary.values}).values(), entry["gaps"]]
            for entry, group in zip(entries, groups, strict=True)
        ]
        hidden_groups, hidden_counts = cells_to_hide(np.array(counts), limit)
        for entry in (entries[at] for at in hidden_groups):
            # Beside the mean of all rows, the groups' means would tell how many values each has.
            entry["mean"] = entry["deviation"] = None
            for at in hidden_counts:
                if at < len(self.levels):
                    entry["levels"][self.levels[at]] = None
                else:
                    entry["gaps"] = None
        return entries


def _groups(survey: Survey, moments: Moments, rows: int) -> dict[str, _Group]:
    """Return each column in the `rows` whose extended `moments` these are, without its filling."""
    columns, whole = survey.columns, moments is survey.moments
    if columns.index_base is not None:
        return {}
    encoding, deviations, groups = own_encoding(columns), moments.deviation, {}
    starts, fills = encoding.starts(), np.zeros(encoding.width)
    gap_shares = np.zeros(columns.count)
    if any(columns.gaps):
        fills = own_means(columns)
        gap_shares[np.flatnonzero(columns.gaps)] = moments.mean[encoding.width :]
    for column in range(min(columns.count, MAX_COLUMNS)):
        at, gap = slice(starts[column], starts[column + 1]), float(gap_shares[column])
        values = rows - (columns.gaps[column] if whole and columns.gaps else round(gap * rows))
        summary = ColumnSummary(values)
        if column in columns.levels:
            levels = columns.levels[column]
            if not whole:
                counts = np.rint((moments.mean[at] - gap * fills[at]) * rows).astype(int).tolist()
                levels = dict(zip(levels, counts, strict=True))
            summary = replace(summary, levels=levels)
        elif values and gap < 1:
            mean, shift = moments.mean[at.start], fills[at.start] - moments.mean[at.start]
            variance = (deviations[at.start] ** 2 - gap / (1 - gap) * shift**2) / (1 - gap)
            mean -= gap / (1 - gap) * shift
            summary = ColumnSummary(values, float(mean), math.sqrt(max(variance, 0.0)))
        groups[encoding.name(column)] = _Group(rows, moments.count * (1 - gap), summary)
    return groups


def _pooled(groups: Sequence[_Group]) -> _Group:
    rows, values = sum(it.rows for it in groups), sum(it.summary.values for it in groups)
    if groups[0].summary.levels is not None:
        counts, spellings = Counter[str](), dict[str, str]()
        tallies = [group.summary.levels or {} for group in groups]
        for level in sorted((level for own in tallies for level in own), key=len):
            spellings.setdefault(_level_key(level), level)  # The shortest is 4 rather than 4.0.
        for own in tallies:
            for level, count in own.items():
                spelt = spellings[_level_key(level)]
                # One site has both spellings only under `keep_case`, and they are then two levels.
                counts[level if spelt in own else spelt] += count
        return _Group(rows, 0.0, ColumnSummary(values, levels=counts))
    present = [
        (it.mass, it.summary.mean, it.summary.deviation) for it in groups if it.summary.values
    ]
    if not present:
        return _Group(rows, 0.0, ColumnSummary(0))
    masses, means, deviations = np.array(present).T
    mean = float(np.average(means, weights=masses))
    deviation = math.sqrt(np.average(deviations**2 + (means - mean) ** 2, weights=masses))
    return _Group(rows, float(masses.sum()), ColumnSummary(values, mean, deviation))
