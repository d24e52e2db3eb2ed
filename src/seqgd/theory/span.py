"""The span of the rows, found in a way that does not depend on the units of the columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from seqgd.theory.lifted import LiftedRows
from seqgd.theory.rows import DENSE_ENTRIES, EPS, SignedRows, Undecided, dense
from seqgd.utils.arrays import Floats

MAX_RANK = 2000
MAX_WORK = 5e10
"""The work of a factorisation is rows × columns × the smaller of the two."""
_MAX_SCALE = 1e270
"""With a column's scale larger than this, `Span.basis` and its products could overflow."""


@dataclass(frozen=True, eq=False)
class Span:
    """The span of the signed rows Z, as a singular value decomposition of the scaled rows:

        diag(row_scales) · Z · diag(column_scales) = U · diag(values) · directionsᵀ

    The scales are powers of two, so applying them is exact. Singular values no larger than the
    rounding error of the entries are left out: such columns count as dependent.
    """

    row_scales: Floats
    column_scales: Floats
    values: Floats
    directions: Floats

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def basis(self) -> Floats:
        """The coordinates in which the scaled rows are the orthonormal U, as columns × rank."""
        return self.column_scales[:, None] * self.directions / self.values

    @cached_property
    def frame(self) -> Floats:
        """An orthonormal basis of the span in the columns' own units, as columns × rank."""
        used, frame = np.flatnonzero(self.column_scales), np.zeros(self.directions.shape)
        if self.rank == len(used):
            frame[used, range(self.rank)] = 1.0
        else:
            used = used[np.argsort(self.column_scales[used], kind="stable")]
            spanning = self.directions[used] / self.column_scales[used, None]
            frame[used] = linalg.qr(spanning, mode="economic", pivoting=True)[0]
        return frame

    def inside(self, weights: Floats) -> Floats:
        """Project a vector, or each column of a matrix, orthogonally onto the span."""
        return self.frame @ (self.frame.T @ weights)


def find_span(rows: SignedRows) -> Span:
    """Return the rows' span, from a QR factorisation by blocks and the SVD of its triangle."""
    if isinstance(rows, LiftedRows) and rows.factors.all():
        return _lifted_span(rows)
    side = require_factorable(rows.count, rows.width)
    blocks = rows.blocks(max(1024, 4 * side))
    largest = np.zeros(rows.width)
    for index in blocks:
        largest = np.maximum(largest, dense(abs(rows.take(index)).max(axis=0)).ravel())
    column_scales, used = _inverse_power_of_two(largest), np.flatnonzero(largest)
    if column_scales.max() > _MAX_SCALE:
        raise Undecided("a column is too small for float64 (`scale='standard'` helps)")
    row_scales = np.zeros(rows.count)
    if not len(used):
        return Span(row_scales, column_scales, np.zeros(0), np.zeros((rows.width, 0)))
    triangles: list[tuple[int, Floats]] = []
    for index in blocks:
        block = dense(rows.take(index)[:, used]) * column_scales[used]
        row_scales[index] = _inverse_power_of_two(np.abs(block).max(axis=1))
        # Merging pairwise keeps rounding errors from growing with the number of blocks.
        depth, triangle = 0, _triangle(block * row_scales[index, None])
        while triangles and triangles[-1][0] == depth:
            depth, triangle = depth + 1, _triangle(np.vstack([triangles.pop()[1], triangle]))
        triangles.append((depth, triangle))
    _, values, right = linalg.svd(np.vstack([t for _, t in triangles]), full_matrices=False)
    # A column that is small by cancellation carries the rounding error of the large ones.
    stretch = np.linalg.norm(right * np.minimum(largest.max() / largest[used], 64.0), axis=1)
    keep = values > (1 + np.log2(rows.count)) * EPS * np.linalg.norm(values) * stretch
    directions = np.zeros((rows.width, int(keep.sum())))
    directions[used] = right[keep].T
    return Span(row_scales, column_scales, values[keep], directions)


def require_factorable(count: int, width: int) -> int:
    """Return the smaller side of a matrix of this shape, or raise if it is past the limits."""
    side = min(count, width)
    if side > MAX_RANK or side * width > DENSE_ENTRIES or count * width * side > MAX_WORK:
        raise Undecided(f"{count:,} rows of {width:,} columns are too many to factorise")
    return side


def _lifted_span(rows: LiftedRows) -> Span:
    """Return the span of lifted rows from that of the rows x, which is far cheaper.

    The lifted rows of x span every contrast ⊗ x. Here U is orthonormal only to within a factor
    of √classes.
    """
    rivals = rows.classes - 1
    require_factorable(rows.count, rows.width)
    span = find_span(rows.features)
    return Span(
        span.row_scales.repeat(rivals),
        np.tile(span.column_scales, rows.classes),
        np.tile(span.values, rivals),
        np.asarray(np.kron(rows.contrasts, span.directions), dtype=float),
    )


def exact_rank_at_least(matrix: Floats) -> int:
    """Return the rank of the exact values modulo the prime 2³¹ − 1.

    That is a lower bound on their true rank, and nearly always equal to it.
    """
    prime = 2**31 - 1
    fractions, exponents = np.frexp(matrix)
    rest = (np.ldexp(fractions, 53).astype(np.int64) % prime << exponents % 31) % prime
    rank = 0
    while rest.any():
        row, column = np.unravel_index(rest.argmax(), rest.shape)
        rest = (rest * rest[row, column] - np.outer(rest[:, column], rest[row])) % prime
        rank += 1
    return rank


def _triangle(block: Floats) -> Floats:
    return np.asarray(np.linalg.qr(block, mode="r"))


def _inverse_power_of_two(sizes: Floats) -> Floats:
    """Return a power of two near 1 / size for each size, and 0 for a size of 0."""
    return np.where(sizes > 0, np.ldexp(1.0, -np.maximum(np.frexp(sizes)[1], -1000)), 0.0)
