"""Tasks whose gradients and measures come from the kernels. Importing this imports Numba."""

from functools import cached_property, partial
from typing import cast

import numpy as np

from seqgd.engine.kernels import binary, softmax
from seqgd.engine.kernels.layout import padded
from seqgd.engine.objectives.base import Measure
from seqgd.engine.objectives.local import LocalObjective, TwoClassObjective
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import products, weighted_sums
from seqgd.utils.threads import map_blocks

_FUSED_WEIGHTS = 1 << 16
"""Softmax weights beyond this many leave the cache, and BLAS's blocking wins."""


class BinaryObjective(TwoClassObjective):
    """A loss that the kernels know."""

    @cached_property
    def code(self) -> int:
        return cast(int, self.loss.kernel_code)

    def gradient(self, w: Floats) -> Floats:
        X, signs, v, loss = self.X, self.signs, w[0], self.code
        if self.dense:
            return self._sum_blocks(
                lambda b: binary.dense_gradient(X[b], signs[b], self._weights[b], v, loss)
            )[None]
        return self._sum_blocks(
            lambda b: binary.sparse_gradient(
                *self._csr(b), signs[b], self._weights[b], v, self.intercept, loss
            )
        )[None]

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        at = w[0], np.zeros(w.shape[1]) if delta is None else delta[0]

        def of_block(b: slice) -> tuple[float, float, float, float]:
            scores, moves = np.empty(b.stop - b.start), np.empty(b.stop - b.start)
            if self.dense:
                binary.dense_scores(self.X[b], *at, scores, moves)
            else:
                binary.sparse_scores(*self._csr(b), self.intercept, *at, scores, moves)
            return binary.measure(scores, moves, self.signs[b], self._weights[b], self.code)

        return Measure.merged(map_blocks(of_block, self._blocks))


class SoftmaxObjective(LocalObjective):
    """Cross-entropy over several classes."""

    def __init__(
        self,
        X: Matrix,
        targets: Ints,
        intercept: bool,
        classes: int,
        row_weights: Floats | None = None,
    ) -> None:
        super().__init__(X, targets, intercept, classes, row_weights)

    def gradient(self, w: Floats) -> Floats:
        X, targets, weights = self.X, self.targets, self._weights
        if not self.dense:
            classes, columns = w.shape
            Wt = np.zeros((X.shape[1] + 1, padded(classes)))
            Wt[:columns, :classes] = w.T
            return self._sum_blocks(
                lambda b: softmax.sparse_gradient(
                    *self._csr(b), targets[b], weights[b], Wt, classes
                )
            )[:columns, :classes].T.copy()
        if w.size <= _FUSED_WEIGHTS:
            return self._sum_blocks(
                lambda b: softmax.dense_gradient(X[b], targets[b], weights[b], w)
            )
        slopes = products(X, w)
        map_blocks(
            lambda b: softmax.scores_to_slopes(slopes[b], targets[b], weights[b]), self._blocks
        )
        return weighted_sums(X, slopes, self.intercept)

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        scores_of = partial(products, self.X) if self.fused is None else self.fused.scores
        scores = scores_of(w)
        moves = np.zeros_like(scores) if delta is None else scores_of(delta)
        return Measure.merged(
            map_blocks(
                lambda b: softmax.measure(scores[b], moves[b], self.targets[b], self._weights[b]),
                self._blocks,
            )
        )
