"""Kernels for wide sparse rows, stored column by column.

Columns of like length come in groups of four, whose entries alternate and are padded with zeros:
group g is entries 4·starts[g] to 4·starts[g + 1]. That gives four independent sums in loops of
predictable length. An entry's `place` is twice its row. It points into `pairs`, where the row's
factor and score lie side by side, so that reading one brings the other into the nearest cache.

With one output, `pairs` is flat. With several, each of its entries is a vector, so the same loops
serve `LANES` outputs at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.jit import inlined, kernel
from seqgd.engine.kernels.layout import LANES, aligned_zeros, read_only
from seqgd.engine.kernels.vectors import Vector, load, store, zeros
from seqgd.utils.arrays import Floats, Ints

_Four = tuple[Vector, Vector, Vector, Vector]
_1, _2, _3, _4 = map(np.uintp, (1, 2, 3, 4))
"""These are unsigned, because adding a plain integer to an unsigned index would make it signed."""


class Columns(NamedTuple):
    """Some of a matrix's columns, in groups."""

    values: Floats
    places: NDArray[Any]
    starts: NDArray[np.uint64]
    columns: Ints


def grouped(X: Any, counts: Ints, span: slice) -> Columns:
    """Group the columns in `span` of the CSR matrix X, whose columns have `counts` entries."""
    used = span.start + np.flatnonzero(counts[span])
    used = used[np.argsort(-counts[used], kind="stable")]
    starts = np.concatenate([[0], np.cumsum(counts[used[::4]])])
    cursors = np.full(X.shape[1], -1)
    cursors[used] = (4 * starts[:-1, None] + np.arange(4)).ravel()[: len(used)]
    values = np.zeros(4 * starts[-1])
    places = np.zeros(len(values), np.uint16 if 2 * X.shape[0] <= 1 << 16 else np.uint32)
    _fill(read_only(X.data), read_only(X.indices), read_only(X.indptr), cursors, values, places)
    columns = np.pad(used, (0, -len(used) % 4), "wrap")  # The repeats have only zeros.
    return Columns(*map(read_only, (values, places, starts.astype(np.uint64), columns)))


@kernel
def _fill(
    data: Floats, indices: Ints, indptr: Ints, cursors: Ints, values: Floats, places: NDArray[Any]
) -> None:
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            at = cursors[indices[k]]
            if at >= 0:
                values[at], places[at] = data[k], 2 * row
                cursors[indices[k]] = at + 4


@inlined
def _get(pairs: Floats, at: int) -> Vector:
    if pairs.ndim == 1:
        return pairs[at]
    return load(pairs, at, 0)


@inlined
def _set(pairs: Floats, at: int, value: Vector) -> None:
    if pairs.ndim == 1:
        pairs[at] = value
    else:
        store(pairs, at, 0, value)


@inlined
def _add(pairs: Floats, at: int, value: Vector) -> None:
    _set(pairs, at, _get(pairs, at) + value)


@inlined
def _gather(values: Floats, places: NDArray[Any], first: int, last: int, pairs: Floats) -> _Four:
    """Return the products of a group's columns with the factors."""
    a = b = c = d = 0.0 if pairs.ndim == 1 else zeros()
    for entry in range(first, last):
        k = _4 * entry
        a += values[k] * _get(pairs, places[k])
        b += values[k + _1] * _get(pairs, places[k + _1])
        c += values[k + _2] * _get(pairs, places[k + _2])
        d += values[k + _3] * _get(pairs, places[k + _3])
    return a, b, c, d


@inlined
def _scatter(
    values: Floats, places: NDArray[Any], first: int, last: int, pairs: Floats, weights: _Four
) -> None:
    """Add a group's columns, times `weights`, to the scores."""
    a, b, c, d = weights
    for entry in range(first, last):
        k = _4 * entry
        _add(pairs, _1 + places[k], values[k] * a)
        _add(pairs, _1 + places[k + _1], values[k + _1] * b)
        _add(pairs, _1 + places[k + _2], values[k + _2] * c)
        _add(pairs, _1 + places[k + _3], values[k + _3] * d)


def room(outputs: int, rows: int) -> Floats:
    """Return scratch for this module's products: the pairs, and then one group's four weights."""
    return np.zeros(2 * rows + 4) if outputs == 1 else aligned_zeros(2 * rows + 4, LANES)


@inlined
def _lanes(pairs: Floats, left: int) -> int:
    """Return how many outputs the next pass takes, when `left` of them remain."""
    return 1 if pairs.ndim == 1 else min(LANES, left)


@inlined
def _at(pairs: Floats, entry: int, lane: int) -> int:
    return entry if pairs.ndim == 1 else LANES * entry + lane


@inlined
def _pair(factors: Floats, first: int, pairs: Floats) -> None:
    """Lay out the factors (outputs × rows) from output `first` on, beside scores of zero."""
    for i in range(factors.shape[1]):
        for c in range(_lanes(pairs, len(factors) - first)):
            pairs.flat[_at(pairs, 2 * i, c)] = factors[np.uintp(first + c), i]
        _set(pairs, 2 * i + 1, 0.0)


@inlined
def _unpair(pairs: Floats, scores: Floats, first: int) -> None:
    for i in range(scores.shape[1]):
        for c in range(_lanes(pairs, len(scores) - first)):
            scores[np.uintp(first + c), i] = pairs.flat[_at(pairs, 2 * i + 1, c)]


@kernel
def multiply(X: Columns, pairs: Floats, W: Floats, out: Floats) -> None:
    """Set out = W Xᵀ."""
    values, places, starts, columns = X
    end = len(pairs) - 4
    for c in range(0, len(W), LANES):
        _pair(out, c, pairs)
        for g in range(len(starts) - 1):
            for lane in range(_lanes(pairs, len(W) - c)):
                for k in range(4):
                    pairs.flat[_at(pairs, end + k, lane)] = W[c + lane, columns[4 * g + k]]
            first, second = _get(pairs, end), _get(pairs, end + 1)
            four = first, second, _get(pairs, end + 2), _get(pairs, end + 3)
            _scatter(values, places, starts[g], starts[g + 1], pairs, four)
        _unpair(pairs, out, c)


@kernel
def multiply_gram(X: Columns, pairs: Floats, factors: Floats, out: Floats) -> None:
    """Set out = factors X Xᵀ, in one pass."""
    values, places, starts, _ = X
    for c in range(0, len(factors), LANES):
        _pair(factors, c, pairs)
        for g in range(len(starts) - 1):
            first, last = starts[g], starts[g + 1]
            sums = _gather(values, places, first, last, pairs)
            _scatter(values, places, first, last, pairs, sums)
        _unpair(pairs, out, c)


@kernel
def add_rows(X: Columns, pairs: Floats, factors: Floats, out: Floats) -> None:
    """Add factors X to `out`."""
    values, places, starts, columns = X
    end = len(pairs) - 4
    for c in range(0, len(factors), LANES):
        _pair(factors, c, pairs)
        for g in range(len(starts) - 1):
            sums = _gather(values, places, starts[g], starts[g + 1], pairs)
            for k in range(4):
                _set(pairs, end, sums[k])
                for lane in range(_lanes(pairs, len(factors) - c)):
                    out[c + lane, columns[4 * g + k]] += pairs.flat[_at(pairs, end, lane)]
