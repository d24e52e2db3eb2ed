"""Finding the few rows that a sum over all rows would single out.

If some combination v of the columns is zero on all rows but a few, XᵀXv is a sum of those few
alone. With Q an orthonormal basis of the columns, a group S of rows can be singled out in this way
just when the largest singular value of Q's rows S is 1. For one row, its square is the leverage.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from seqgd.data.moments import Moments
from seqgd.relay.label_moments import moments_of
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import chunks, products
from seqgd.utils.text import counted

DOMINANT_SHARE = 0.99
"""Rows that make up this share of a sum count as singled out, since the rest hardly hides them."""

_MAX_SEARCHES = 500
"""The search for a group starts from at most this many rows, those of the highest leverage."""
_SEARCH_STEPS = 3
_BATCH_ENTRIES = 1 << 22
"""Searches run together, as many as keep each array within this many numbers."""
_MAX_NAMED = 4
_DEPENDENT = 1e-12
"""A column is dependent if the others explain all but this share of its variance."""


@dataclass(frozen=True, eq=False)
class Isolated:
    """A few `rows` of a matrix, and the `columns` whose combination singles them out."""

    rows: Ints
    columns: Ints

    def described(self, names: Sequence[str]) -> str:
        """Return a clause for a message. `names` are those of all columns, as it shows them."""
        rows, involved = counted(len(self.rows), "row"), [names[j] for j in self.columns]
        if not involved:
            return f"nearly all the weight lies in {rows}"
        if len(involved) == 1:
            return f"{involved[0]} singles out {rows}"
        last = involved[-1] if len(involved) <= _MAX_NAMED else "others"
        return f"{', '.join(involved[:-1][:_MAX_NAMED])} and {last} together single out {rows}"


def rare_values(X: Matrix, limit: int) -> Iterator[tuple[int, int]]:
    """Yield each column that is constant but for fewer than `limit` rows, and their number.

    This finds the rarer value of a 0/1 column, in any coding. NaN cells are not counted.
    """
    rows = X.shape[0]
    by_column = X if isinstance(X, np.ndarray) else X.tocsc()
    for column in range(X.shape[1]):
        if isinstance(by_column, np.ndarray):
            values = by_column[:, column]
        else:
            stored = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]]
            # Any further zeros would change neither the commonest value nor the count of others.
            values = np.append(stored, np.zeros(min(rows - len(stored), len(stored) + 1)))
        values = values[~np.isnan(values)]
        if len(values) == 0:
            continue
        # A value that half of the rows have is one of the two middle ones.
        middle = [(len(values) - 1) // 2, len(values) // 2]
        others = min(int((values != it).sum()) for it in np.partition(values, middle)[middle])
        if 0 < others < limit and 2 * others <= len(values):
            yield column, others


def isolated_rows(
    X: Matrix, weights: Floats | None, limit: int, moments: Moments | None = None
) -> Isolated | None:
    """Return fewer than `limit` rows that the weighted cross-products of [X, 1] single out.

    A single row is always found. No quick method finds every larger group, so this searches: from
    each row whose leverage would allow it, it moves a few times to the rows that weigh most in the
    present combination. `moments` are the full moments of these rows, if they are at hand.
    """
    if weights is not None and not weights.any():
        return None
    basis = _Basis(X, weights, moments or moments_of(X, weights, full=True))
    size = min(limit - 1, X.shape[0])
    blocks = chunks(X, slice(0, X.shape[0]), at_least=256)
    leverages = np.concatenate([(basis.rows(block) ** 2).sum(axis=1) for block in blocks])
    starts = np.argsort(-leverages, kind="stable")[:_MAX_SEARCHES]
    starts = starts[leverages[starts] * size >= DOMINANT_SHARE]
    at_once = max(1, _BATCH_ENTRIES // max(X.shape[0], size * X.shape[1]))
    for first in range(0, len(starts), at_once):
        groups = starts[first : first + at_once, None]
        for step in range(1 + _SEARCH_STEPS):
            Q = basis.rows(groups.ravel()).reshape(*groups.shape, -1)
            left, singular, right = np.linalg.svd(Q, full_matrices=False)
            if len(found := np.flatnonzero(singular[:, 0] ** 2 >= DOMINANT_SHARE)):
                members = groups[found[0]][np.abs(left[found[0], :, 0]) >= 0.01]
                return Isolated(np.sort(members), basis.main_columns(right[found[0], 0]))
            if step < _SEARCH_STEPS:
                sizes = np.abs(basis.values(right[:, 0]))
                groups = np.argpartition(-sizes, size - 1)[:, :size]
    return None


def side_by_side(parts: list[Matrix]) -> Matrix:
    """Join matrices of the same rows. The result is sparse if the first of them is."""
    if isinstance(parts[0], np.ndarray):
        return np.hstack(parts)

    from scipy import sparse

    return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")


class _Basis:
    """An orthonormal basis Q of the weighted columns of [X, 1], which is never formed whole."""

    def __init__(self, X: Matrix, weights: Floats | None, moments: Moments) -> None:
        self._X, self._mean = X, moments.mean
        self._roots = np.sqrt(np.ones(X.shape[0]) if weights is None else weights)
        self._constant = moments.count**-0.5
        self._norms = moments.deviation * np.sqrt(moments.count)
        varying = np.flatnonzero(self._norms)
        self._whitening = np.zeros((X.shape[1], 0))
        if len(varying):
            norms = self._norms[varying]
            correlation = moments.scatter[np.ix_(varying, varying)] / np.outer(norms, norms)
            factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation, tol=_DEPENDENT)
            independent = varying[pivots[:rank] - 1]
            inverse = linalg.solve_triangular(factor[:rank, :rank], np.eye(rank))
            self._whitening = np.zeros((X.shape[1], rank))
            self._whitening[independent] = inverse / self._norms[independent, None]

    def rows(self, which: slice | Ints) -> Floats:
        """Return these rows of Q."""
        part = self._X[which]
        if isinstance(part, np.ndarray):
            white = (part - self._mean) @ self._whitening
        else:
            white = part @ self._whitening - self._mean @ self._whitening
        constant = np.full(len(white), self._constant)
        return np.asarray(np.column_stack([white, constant]) * self._roots[which, None])

    def values(self, directions: Floats) -> Floats:
        """Return Q times each row of `directions`, as directions × rows."""
        v = directions[:, :-1] @ self._whitening.T
        offsets = self._constant * directions[:, -1] - v @ self._mean
        values: Floats = products(self._X, v).T + offsets[:, None]
        return values * self._roots

    def main_columns(self, direction: Floats) -> Ints:
        """Return the columns of X that matter most in Q times `direction`, the largest first."""
        sizes = np.abs(self._whitening @ direction[:-1]) * self._norms
        order = np.argsort(-sizes, kind="stable")
        return np.asarray(order[sizes[order] > 0.2 * sizes.max(initial=0)])
