"""Tasks whose rows are in this process, dense or sparse. The rows are never copied."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.layout import read_only
from seqgd.engine.losses import LossFunction
from seqgd.engine.objectives.base import FusedStage, GradientTerms, Measure, Objective, Sums
from seqgd.errors import InputError
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import product_work, products, row_blocks, weighted_sums
from seqgd.utils.spectrum import largest_singular_value, normal
from seqgd.utils.threads import map_blocks

_SMALL_WORK = 1 << 17
"""A task is small if its scores take fewer multiplications than this."""


def is_small(X: Matrix, outputs: int) -> bool:
    """Say whether a few dozen passes over these rows take far less time than loading Numba."""
    return product_work(X, outputs) < _SMALL_WORK


class LocalObjective(Objective):
    """Rows cut into fixed blocks, whose gradients threads compute and the caller adds in order.

    `targets` are the rows' classes, numbered from 0. `row_weights` is None if all count once.
    `fused` takes whole stages faster, if the plan's kernel has a way to.
    """

    def __init__(
        self, X: Matrix, targets: Ints, intercept: bool, outputs: int, row_weights: Floats | None
    ) -> None:
        self.dense = isinstance(X, np.ndarray)
        self.intercept, self.outputs = intercept, outputs
        self._hold(X, targets, row_weights)

    def _hold(self, X: Matrix, targets: Ints, row_weights: Floats | None) -> None:
        self.X: Matrix = read_only(X) if self.dense else X
        self.targets, self.row_weights = read_only(targets), row_weights
        self.rows = X.shape[0]
        self.mass = self.rows if row_weights is None else float(row_weights.sum())
        self.fused: FusedStage | None = None
        self._weights = read_only(np.array(() if row_weights is None else row_weights, float))
        self._blocks = row_blocks(X, self.outputs)
        self._sigma: float | None = None

    def descend(self, w: Floats, step_size: float, steps: int, terms: GradientTerms) -> Floats:
        if self.fused is None or not self.fused.carries(terms):
            return super().descend(w, step_size, steps, terms)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.fused.descend(w, step_size, steps, terms)

    def batch(self, rows: Ints) -> Self:
        """A copy of these `rows`, weighted so that its gradient estimates the whole task's."""
        weights = np.ones(len(rows)) if self.row_weights is None else self.row_weights[rows]
        batch = copy(self)
        batch._hold(self.X[rows], self.targets[rows], weights * (self.rows / len(rows)))
        return batch

    def sigma_max(self) -> float:
        if self._sigma is None:
            self._sigma = largest_singular_value(self.X, self.intercept, self.row_weights)
        return self._sigma

    def normal(self, v: Floats) -> Floats:
        """Xᵀ diag(row weights) X v, with the intercept's column."""
        return normal(self.X, v, self.row_weights)

    def summed(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return function(self, *arguments)

    def _sum_blocks(self, gradient: Callable[[slice], Floats]) -> Floats:
        total, *others = map_blocks(gradient, self._blocks)
        for other in others:
            total += other
        return total

    def _csr(self, block: slice) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """The values, column indices and row starts that the sparse kernels take."""
        indices, starts = self.X.indices, self.X.indptr[block.start : block.stop + 1]
        return (
            read_only(self.X.data),
            read_only(indices.view(f"u{indices.itemsize}")),
            read_only(starts.view(f"u{starts.itemsize}")),
        )


class TwoClassObjective(LocalObjective):
    """A loss of the margins y x·w, for labels y = ±1."""

    def __init__(
        self,
        X: Matrix,
        targets: Ints,
        intercept: bool,
        loss: LossFunction,
        row_weights: Floats | None = None,
    ) -> None:
        super().__init__(X, targets, intercept, 1, row_weights)
        self.loss = loss

    def _hold(self, X: Matrix, targets: Ints, row_weights: Floats | None) -> None:
        super()._hold(X, targets, row_weights)
        self.signs = read_only(2.0 * targets - 1.0)


class NumpyObjective(TwoClassObjective):
    """A loss that has no kernel, such as a user's own."""

    def gradient(self, w: Floats) -> Floats:
        slopes = self._apply("derivative", products(self.X, w)[:, 0] * self.signs)
        return weighted_sums(self.X, self._weighed(slopes * self.signs)[:, None], self.intercept)

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        """Where a difference of values would cancel, the midpoint rule takes its place."""
        scores = products(self.X, w)[:, 0]
        margins = scores * self.signs
        moves = 0.0 if delta is None else products(self.X, delta)[:, 0] * self.signs
        values = self._apply("value", margins)
        rises = np.where(
            np.abs(moves) < 1e-5,
            moves * self._apply("derivative", margins - moves / 2),
            values - self._apply("value", margins - moves),
        )
        hits = (scores >= 0) == (self.signs > 0)
        loss, rise, correct = (float(self._weighed(it).sum()) for it in (values, rises, hits))
        counted = margins if self.row_weights is None else margins[self.row_weights > 0]
        return Measure(loss, rise, correct, float(counted.min(initial=np.inf)))

    def _weighed(self, values: NDArray[Any]) -> NDArray[Any]:
        weights = self.row_weights
        return values if weights is None else weights * np.where(weights > 0, values, 0.0)

    def _apply(self, part: str, margins: Floats) -> Floats:
        result = np.asarray(getattr(self.loss, part)(margins.copy()), dtype=np.float64)
        if result.shape != margins.shape:
            raise InputError(
                f"The loss's {part} must give one number for each of the {len(margins)} margins, "
                f"but its result has shape {result.shape}."
            )
        return result
