"""What the relay file before and after an `update` would tell of the rows that changed.

The site no longer has its old rows, so everything here comes from the counts and the cross-products
that they left in the file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqgd.data.rows import Rows
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.newton.groups import Groups
from seqgd.relay.file import RelayFile, RelayModel
from seqgd.utils.arrays import Floats
from seqgd.utils.blocks import products
from seqgd.utils.text import counted, quoted

_ROUNDING = 1e-7
"""A share of the cross-products that is smaller than this is taken for rounding error."""


@dataclass(frozen=True, eq=False)
class _Difference:
    """The change in one model's Σ xxᵀ, in a basis in which the old and new sums add up to I."""

    rows: Floats
    """The new rows in that basis, each times the root of its weight."""
    matrix: Floats
    shifts: dict[str, float]
    """The change in the number of rows that have each value of a 0/1 term."""

    @property
    def eigenvalues(self) -> Floats:
        values = np.linalg.eigvalsh(self.matrix)
        return np.asarray(values[np.abs(values) > _ROUNDING])

    def least_added(self) -> int:
        """Return a lower bound on the number of new or changed rows.

        Each adds at most one positive eigenvalue, and at most its leverage to their sum.
        """
        rises = self.eigenvalues[self.eigenvalues > 0]
        leverages = np.sort((self.rows**2).sum(axis=1))[::-1]
        needed = np.searchsorted(np.append(0, leverages.cumsum()), rises.sum() - _ROUNDING)
        return max(len(rises), int(needed))

    def least_removed(self) -> int:
        return int((self.eigenvalues < 0).sum())

    def is_sum_of(self, rows: slice) -> bool:
        return np.allclose(self.matrix, self.rows[rows].T @ self.rows[rows], 0, _ROUNDING)


@dataclass(frozen=True, eq=False)
class Change:
    """How one site's sums would change. There is a difference for each model that holds any."""

    growth: int
    by_class: dict[str, int]
    differences: list[_Difference]
    unmeasured: bool
    """Whether some model will send cross-products, and has no earlier ones to compare them with."""

    @classmethod
    def of(cls, before: RelayFile, after: RelayFile, index: int, rows: Sequence[Rows]) -> Self:
        """`rows` are the site's new rows, as each model encodes them."""
        old, new = (relay.sites[index].class_rows or () for relay in (before, after))
        by_class = {
            f"rows in the class {quoted(label)}": now - then
            for label, then, now in zip(after.plan.classes.values, old, new, strict=False)
        }
        found = []
        if after.plan.solver == "newton":
            found = [_difference(*pair, index) for pair in zip(before.models, rows, strict=True)]
        growth = after.plan.rows[index] - before.plan.rows[index]
        return cls(growth, by_class, [it for it in found if it is not None], None in found)

    @property
    def appended(self) -> bool:
        """Whether the old rows are known to be still there, with all new ones after them."""
        if self.growth <= 0 or not self.differences:
            return False
        return all(it.is_sum_of(slice(-self.growth, None)) for it in self.differences)

    def findings(self, limit: int) -> list[str]:
        """Describe how the change would single out fewer than `limit` rows, or might."""
        if self.unmeasured:
            return ["an update can be checked only after a visit with the rows of the survey"]
        added = max([0, *(it.least_added() for it in self.differences)])
        added = max(added, sum(shift for shift in self.by_class.values() if shift > 0))
        removed = max([0, *(it.least_removed() for it in self.differences)])
        removed = max(removed, added - self.growth)
        added = removed + self.growth
        if max(added, removed) < limit:
            return [f"it cannot be shown that the update changes as many as {limit:,} rows"]
        if min(added, removed) >= limit:
            return []
        shifts: dict[str, float] = dict(self.by_class)
        for difference in self.differences:
            shifts |= difference.shifts
        found = [
            f"the update changes the number of {group} by only {abs(round(shift))}"
            for group, shift in shifts.items()
            if 0 < abs(round(shift)) < limit
        ]
        rank = max([0, *(len(it.eigenvalues) for it in self.differences)])
        if not found and added + removed < rank + limit - 1:
            return [f"the update changes too few rows to hide them among {counted(rank, 'term')}"]
        return found


def set_aside(model: RelayModel, rows: Rows) -> NDArray[np.bool_]:
    """Mark the rows that Newton's method leaves out of its sums, as their group has one label."""
    groups = Groups.read(model.plan, model.state.arrays.get("groups"))
    if groups is None:
        return np.zeros(len(rows.codes), dtype=bool)
    indicators = products(model.plan.scaling.apply(rows.X), groups.indicators)
    return np.asarray(indicators.max(axis=1) > 0.5)


def _difference(model: RelayModel, rows: Rows, index: int) -> _Difference | None:
    """Return None if the model holds no cross-products of the site's old rows."""
    plan = model.plan
    X = rows.X if isinstance(rows.X, np.ndarray) else rows.X.toarray()
    arrays, weights = model.state.arrays, plan.row_weights(rows, plan.tasks[index])
    roots = np.sqrt(np.ones(len(X)) if weights is None else weights)
    if "provisional" in arrays and arrays["provisional"][index]:
        return None
    if model.first_sums is None:
        centred, old = plan.scaling.apply(X) - arrays["offset"], arrays[f"gram_{index}"]
        if "basis" in arrays:
            with_ones = np.column_stack([centred, np.ones(len(X))])[:, : len(old)]
            centred = with_ones @ arrays["basis"][:, : X.shape[1]]
        roots[set_aside(model, rows)] = 0.0
    elif index in model.first_sums.by_site:
        moments = model.first_sums.by_site[index].moments
        centred, old = X - moments.mean, np.pad(moments.scatter, (0, 1))
        old[-1, -1] = moments.count
    else:
        return None
    if not roots.any():
        return None
    Z = np.column_stack([centred, np.ones(len(X))])[:, : len(old)] * roots[:, None]
    new = Z.T @ Z
    sizes = np.sqrt((old + new).diagonal())
    sizes[sizes == 0] = 1.0
    variances, vectors = np.linalg.eigh((old + new) / np.outer(sizes, sizes))
    kept = variances > _ROUNDING
    basis = vectors[:, kept] / np.sqrt(variances[kept]) / sizes[:, None]
    white, matrix = Z @ basis, basis.T @ (new - old) @ basis

    # The combination v of the terms that is 1 on a group's rows has vᵀ Σ xxᵀ v as their weight.
    groups = _groups(plan, X)
    indicators = np.reshape(list(groups.values()), (len(groups), len(X))).T * roots[:, None]
    v = np.linalg.lstsq(white, indicators)[0]
    exact = np.isclose(white @ v, indicators, atol=1e-6).all(axis=0)
    shifts = (v * (matrix @ v)).sum(axis=0) / np.mean(roots[roots > 0] ** 2)
    by_group = {name: shift for name, shift, ok in zip(groups, shifts, exact, strict=True) if ok}
    return _Difference(white, matrix, by_group)


def _groups(plan: Plan, X: Floats) -> dict[str, Floats]:
    """Return the indicator of each level, and of either value of each term between 0 and 1."""
    groups = {}
    for name, values in zip(plan.encoding.features, X.T, strict=True):
        if values.min() == 0 and values.max() == 1 and len(np.unique(values)) <= 3:
            groups[f"rows with {quoted(name)}"] = values
            groups[f"rows without {quoted(name)}"] = 1 - values
    for term in plan.encoding.terms:
        if term.reference is not None:
            groups[f"rows with {quoted(term.reference)}"] = 1 - X[:, term.features].sum(axis=1)
    return groups
