"""The lifted rows, which let the theory treat several classes as it treats two.

There is a lifted row z_ic = (e_y − e_c) ⊗ x_i for each row i, of class y, and each wrong class c.
Cross-entropy is then Σ_i ln(1 + Σ_c exp(−z_ic·w)), so the regime, ŵ and the forecasts are those
of the lifted rows. They are never stored: products come from the scores, and blocks are built
when they are asked for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from seqgd.theory.rows import SignedRows
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import weighted_sums


@dataclass(frozen=True, eq=False, kw_only=True)
class LiftedRows(SignedRows):
    """The lifted rows of all tasks, each with a factor of its own.

    The `classes` − 1 lifted rows of row i are consecutive, and start at i · (`classes` − 1). The
    weights are one flat vector, which holds one class after another.
    """

    targets: Ints
    classes: int

    @cached_property
    def features(self) -> SignedRows:
        """The rows x_i themselves."""
        return SignedRows(self.matrices, np.ones(len(self.targets)), self.intercept)

    @cached_property
    def rivals(self) -> Ints:
        """The wrong class of each lifted row, as rows × (classes − 1)."""
        return (self.targets[:, None] + np.arange(1, self.classes)) % self.classes

    @property
    def contrasts(self) -> Floats:
        """An orthonormal basis of the span of the vectors e_y − e_c, as classes × (classes − 1)."""
        return np.asarray(linalg.helmert(self.classes).T)

    @property
    def width(self) -> int:
        return super().width * (self.classes if self.basis is None else 1)

    @cached_property
    def starts(self) -> Ints:
        return self.features.starts * (self.classes - 1)

    @cached_property
    def row_entries(self) -> int:
        return 2 * self.features.row_entries

    def by_class(self, values: Floats) -> Floats:
        """Arrange a value for each lifted row as rows × classes. A row's own class gets zero."""
        table = np.zeros((len(self.targets), self.classes), values.dtype)
        np.put_along_axis(table, self.rivals, values.reshape(self.rivals.shape), axis=1)
        return table

    def residuals(self, amounts: Floats) -> Floats:
        """Return Σ_c amounts_ic (e_y − e_c) for each row i, as rows × classes."""
        table = -self.by_class(amounts)
        table[np.arange(len(table)), self.targets] = -table.sum(axis=1)
        return table

    def times(self, weights: Floats) -> Floats:
        if self.basis is not None:
            weights = self.basis @ weights
        by_column = weights.reshape(self.classes, self.features.width, -1).swapaxes(0, 1)
        scores = self.features.times(by_column.reshape(len(by_column), -1))
        scores, row = scores.reshape(len(scores), self.classes, -1), np.arange(len(scores))[:, None]
        margins = scores[row, self.targets[:, None]] - scores[row, self.rivals]
        margins = margins.reshape(self.count, -1) * self.factors[:, None]
        return margins.reshape(self.count, *weights.shape[1:])

    def combine(self, amounts: Floats) -> Floats:
        parts = np.split(self.residuals(amounts * self.factors), self.features.starts[1:-1])
        total = np.zeros(self.width)
        for X, part in zip(self.matrices, parts, strict=True):
            total += weighted_sums(X, part, self.intercept).ravel()
        return total

    def parts(self) -> list[SignedRows]:
        factors = np.split(self.factors, self.starts[1:-1])
        targets = np.split(self.targets, self.features.starts[1:-1])
        return [
            replace(self, matrices=[X], factors=factors[task], targets=targets[task])
            for task, X in enumerate(self.matrices)
        ]

    def take(self, index: Ints) -> Matrix:
        """Return these lifted rows. Without a basis they are sparse, as each has two classes."""
        row, width = index // (self.classes - 1), self.features.width
        distinct, repeats = np.unique(row, return_inverse=True)
        X = sparse.csr_array(self.features.take(distinct))[repeats]
        sizes = np.diff(X.indptr)
        values = X.data * self.factors[index].repeat(sizes)

        def placed(classes: Ints) -> Matrix:
            columns = X.indices + (classes * width).repeat(sizes)
            return sparse.csr_array((values, columns, X.indptr), (len(row), self.classes * width))

        block = placed(self.targets[row]) - placed(self.rivals.ravel()[index])
        return block if self.basis is None else block @ self.basis
