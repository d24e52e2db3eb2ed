"""Means and second moments of columns, which merge across tasks without their rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from seqgd.utils.arrays import Floats, Matrix
from seqgd.utils.blocks import chunks, row_blocks
from seqgd.utils.threads import map_blocks, serial_blas


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, mean and scatter of some rows.

    `scatter` is Σ (x − mean)(x − mean)ᵀ, or just its diagonal. Centring keeps it accurate.
    """

    count: float
    """The number of rows, or the sum of their weights."""
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Matrix, *, full: bool, weights: Floats | None = None) -> "Moments":
        """Return the moments of X's rows, each counted `weights` times.

        The scatter is the whole matrix if `full` is set and X is dense, and otherwise its diagonal.
        """
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            if not isinstance(X, np.ndarray):
                return cls._of_sparse(X, weights)

            def of_chunk(part: slice) -> Moments:
                return cls._of_dense(X[part], full, None if weights is None else weights[part])

            def of_block(block: slice) -> Moments:
                return cls.merged(map(of_chunk, chunks(X, block, at_least=2048 if full else 1)))

            return cls.merged(map_blocks(of_block, row_blocks(X, X.shape[1] if full else 1)))

    @classmethod
    def merged(cls, parts: Iterable["Moments"]) -> "Moments":
        """Return the moments of all the parts' rows together."""
        return reduce(cls._merge, parts)

    def reweighted(self, factor: float) -> "Moments":
        """Return the moments with every row's weight multiplied by `factor`."""
        if factor == 1:
            return self
        return Moments(self.count * factor, self.mean, self.scatter * factor)

    @property
    def deviation(self) -> Floats:
        """Each column's standard deviation, which is 0 if it varies by no more than rounding."""
        squares = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        deviation = np.sqrt(np.maximum(squares, 0) / self.count)
        return np.where(deviation <= 1e-14 * np.abs(self.mean), 0.0, deviation)

    def _merge(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap**2 if self.scatter.ndim == 1 else np.outer(gap, gap)
        scatter = self.scatter + other.scatter + between * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), scatter)

    @classmethod
    def _of_dense(cls, X: Matrix, full: bool, weights: Floats | None) -> "Moments":
        first = X[0 if weights is None else weights.argmax()]
        centred = np.subtract(X, first, dtype=np.float64)  # A constant column becomes exactly 0.
        count = len(X) if weights is None else float(weights.sum())
        offset = centred.mean(axis=0) if weights is None else weights @ centred / (count or 1)
        centred -= offset
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        scatter = centred.T @ centred if full else np.einsum("ij,ij->j", centred, centred)
        return cls(count, first + offset, scatter)

    @classmethod
    def _of_sparse(cls, X: Matrix, weights: Floats | None) -> "Moments":
        count = X.shape[0] if weights is None else float(weights.sum())
        by_entry = None if weights is None else weights.repeat(np.diff(X.indptr))

        def sums(values: Floats) -> Floats:
            counted = values if by_entry is None else values * by_entry
            return np.bincount(X.indices, counted, X.shape[1]).astype(float, copy=False)

        mean = sums(X.data) / (count or 1)
        zeros = np.maximum(count - np.bincount(X.indices, by_entry, X.shape[1]), 0)
        mean += (sums(X.data - mean[X.indices]) - zeros * mean) / (count or 1)
        return cls(count, mean, sums((X.data - mean[X.indices]) ** 2) + zeros * mean**2)
