"""Matrix products, in tiles whose sums stay in registers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.jit import expanded, inlined, reduction, shared
from seqgd.engine.kernels.layout import LANES
from seqgd.engine.kernels.vectors import load, store, total, zeros
from seqgd.utils.arrays import Floats

_Tile: TypeAlias = tuple[np.uintp, np.uintp, np.uintp, np.uintp]
"""A tile holds an index for each of four sums."""
_FIRST = (np.uintp(0),) * 4


@reduction
def multiply(A: NDArray[Any], v: Floats, out: Floats) -> None:
    """Set out = A v, four rows at a time, for A of any width and precision."""
    for i in range(0, len(A), 4):
        i0, i1, i2, i3 = four_from(i, 1, len(A) - 1)
        s0 = s1 = s2 = s3 = 0.0
        for j in range(A.shape[1]):
            s0, s1 = s0 + A[i0, j] * v[j], s1 + A[i1, j] * v[j]
            s2, s3 = s2 + A[i2, j] * v[j], s3 + A[i3, j] * v[j]
        out[i0], out[i1], out[i2], out[i3] = s0, s1, s2, s3


@shared
def add_rows(A: NDArray[Any], factors: Floats, out: Floats) -> None:
    """Add Aᵀ factors to `out`, four rows at a time, for A of any width and precision."""
    whole = len(A) // 4 * 4
    for i in range(0, whole, 4):
        i0, i1, i2, i3 = np.uintp(i), np.uintp(i + 1), np.uintp(i + 2), np.uintp(i + 3)
        f0, f1, f2, f3 = factors[i0], factors[i1], factors[i2], factors[i3]
        for j in range(A.shape[1]):
            out[j] = out[j] + f0 * A[i0, j] + f1 * A[i1, j] + f2 * A[i2, j] + f3 * A[i3, j]
    for i in range(whole, len(A)):
        factor = factors[i]
        for j in range(A.shape[1]):
            out[j] += factor * A[np.uintp(i), j]


@expanded
def combine_rows(V: Floats, A: Floats, out: Floats, classes: int | None) -> None:
    """Set out = V A, where A's rows are whole vectors. V has a row for each class, or only one."""
    last = A.shape[1] - LANES
    for i in range(0, A.shape[1], (4 if classes is None else 2) * LANES):
        i0, i1, i2, i3 = four_from(i, LANES, last)
        if classes is not None:
            for c in range(0, classes, 2):
                c0, c1, _, _ = four_from(c, 1, classes - 1)
                _combine_tile(V, A, out, (c0, c0, c1, c1), (i0, i1, i0, i1))
        elif i < last:
            _combine_tile(V, A, out, _FIRST, (i0, i1, i2, i3))
        else:  # The compiler sees that the four sums are one.
            _combine_tile(V, A, out, _FIRST, (i0, i0, i0, i0))


@expanded
def dot_rows(V: Floats, A: Floats, out: Floats, classes: int | None) -> None:
    """Set out = V Aᵀ, where the rows of both are whole vectors."""
    for j in range(0, len(A), 4 if classes is None else 2):
        j0, j1, j2, j3 = four_from(j, 1, len(A) - 1)
        if classes is not None:
            for c in range(0, classes, 2):
                c0, c1, _, _ = four_from(c, 1, classes - 1)
                _dot_tile(V, A, out, (c0, c0, c1, c1), (j0, j1, j0, j1))
        else:
            _dot_tile(V, A, out, _FIRST, (j0, j1, j2, j3))


@inlined
def four_from(first: int, stride: int, last: int) -> _Tile:
    """Return four indices from `first` on. Past the edge they repeat the `last` one."""
    a, b, c = (
        min(first + stride, last),
        min(first + 2 * stride, last),
        min(first + 3 * stride, last),
    )
    return np.uintp(first), np.uintp(a), np.uintp(b), np.uintp(c)


@inlined
def _combine_tile(V: Floats, A: Floats, out: Floats, rows: _Tile, columns: _Tile) -> None:
    (c0, c1, c2, c3), (i0, i1, i2, i3) = rows, columns
    s0 = s1 = s2 = s3 = zeros()
    for j in range(len(A)):
        s0, s1 = s0 + V[c0, j] * load(A, j, i0), s1 + V[c1, j] * load(A, j, i1)
        s2, s3 = s2 + V[c2, j] * load(A, j, i2), s3 + V[c3, j] * load(A, j, i3)
    store(out, c0, i0, s0)
    store(out, c1, i1, s1)
    store(out, c2, i2, s2)
    store(out, c3, i3, s3)


@inlined
def _dot_tile(V: Floats, A: Floats, out: Floats, rows: _Tile, columns: _Tile) -> None:
    (c0, c1, c2, c3), (j0, j1, j2, j3) = rows, columns
    s0 = s1 = s2 = s3 = zeros()
    for i in range(0, A.shape[1], LANES):
        s0, s1 = s0 + load(V, c0, i) * load(A, j0, i), s1 + load(V, c1, i) * load(A, j1, i)
        s2, s3 = s2 + load(V, c2, i) * load(A, j2, i), s3 + load(V, c3, i) * load(A, j3, i)
    out[c0, j0], out[c1, j1], out[c2, j2], out[c3, j3] = total(s0), total(s1), total(s2), total(s3)
