"""The joint loss and its derivatives, as functions of the margins of all the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from seqgd.theory.lifted import LiftedRows
from seqgd.theory.rows import BLOCK_ENTRIES, SignedRows, dense
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.threads import map_blocks

Terms = Callable[[Floats], tuple[Floats, Floats, Floats]]
"""A function that turns all margins u into ℓ(u), −ℓ'(u) and ℓ''(u), times the rows' weights."""


def exponential_terms(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the `Terms` of the loss exp(−u), for which all three are the same."""
    values = np.exp(-margins)
    return values, values, values


class JointLoss(ABC):
    """The loss L(w) of all tasks together. Its methods take the margins, `rows.times(w)`."""

    rows: SignedRows

    @abstractmethod
    def value(self, margins: Floats) -> float: ...

    @abstractmethod
    def slopes(self, margins: Floats) -> Floats:
        """Return −∂L/∂u for each margin u. Then ∇L is minus `rows.combine` of these."""

    @abstractmethod
    def curved(self, margins: Floats, moves: Floats) -> Floats:
        """Return ∂²L/∂u² times the `moves` of the margins."""

    @abstractmethod
    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        """Return −∇L and ∇²L, in the coordinates that `within` has set."""

    @abstractmethod
    def within(self, basis: Floats) -> JointLoss:
        """Return the same loss in the coordinates of `expanded(basis)`."""

    def expanded(self, basis: Floats) -> Floats:
        """Return the basis of the weights that corresponds to this `basis` of the columns."""
        return basis


@dataclass(frozen=True, eq=False)
class TwoClassLoss(JointLoss):
    """The loss Σ ℓ(z_i·w) of two classes."""

    rows: SignedRows
    terms: Terms

    def value(self, margins: Floats) -> float:
        return float(self.terms(margins)[0].sum())

    def slopes(self, margins: Floats) -> Floats:
        return self.terms(margins)[1]

    def curved(self, margins: Floats, moves: Floats) -> Floats:
        return self.terms(margins)[2] * moves

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        _, slopes, curvatures = self.terms(margins)

        def of_block(index: Ints) -> tuple[Floats, Floats]:
            block = dense(self.rows.take(index))
            weighted = block * np.sqrt(curvatures[index, None])
            return slopes[index] @ block, weighted.T @ weighted

        return _summed(of_block, self.rows, self.rows.width)

    def within(self, basis: Floats) -> JointLoss:
        return replace(self, rows=self.rows.within(basis))


@dataclass(frozen=True, eq=False)
class SoftmaxLoss(JointLoss):
    """The loss Σ_i masses_i · ln(1 + Σ_c exp(−z_ic·w)) of more than two classes.

    `features` are the rows x_i, in the basis that `within` has set.
    """

    rows: LiftedRows
    features: SignedRows
    masses: Floats

    def _losses(self, margins: Floats) -> Floats:
        table = -margins.reshape(len(self.masses), -1)
        return np.asarray(np.logaddexp.reduce(table, axis=1, initial=0.0))

    def _wrong(self, margins: Floats) -> Floats:
        """Return the probability of each wrong class, as rows × (classes − 1)."""
        return np.exp(-margins.reshape(len(self.masses), -1) - self._losses(margins)[:, None])

    def value(self, margins: Floats) -> float:
        return float(self.masses @ self._losses(margins))

    def slopes(self, margins: Floats) -> Floats:
        return (self.masses[:, None] * self._wrong(margins)).ravel()

    def curved(self, margins: Floats, moves: Floats) -> Floats:
        wrong = self._wrong(margins)
        moves = moves.reshape(wrong.shape)
        centred = moves - (wrong * moves).sum(axis=1, keepdims=True)
        return np.ravel(self.masses[:, None] * wrong * centred)

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        """The Hessian is Σ_i (diag p_i − p_i p_iᵀ) ⊗ x_i x_iᵀ, and each block row sums to zero.

        The diagonal blocks are taken from that, since p − p² cancels where p is near 1.
        """
        rows, size = self.rows, self.features.width
        residuals = rows.residuals(self.slopes(margins))
        shares = rows.by_class(self._wrong(margins).ravel())
        shares[np.arange(len(shares)), rows.targets] = np.exp(-self._losses(margins))
        shares *= np.sqrt(self.masses)[:, None]

        def of_block(index: Ints) -> tuple[Floats, Floats]:
            block = dense(self.features.take(index))
            weighted = (shares[index, :, None] * block[:, None]).reshape(len(index), -1)
            return (residuals[index].T @ block).ravel(), weighted.T @ weighted

        pull, outer = _summed(of_block, self.features, rows.classes * size)
        blocks, same = -outer.reshape(rows.classes, size, rows.classes, size), range(rows.classes)
        blocks[same, :, same] = 0.0
        blocks[same, :, same] = -blocks.sum(axis=2)
        contrasts = rows.contrasts
        hessian = np.einsum("ap,aibj,bq->piqj", contrasts, blocks, contrasts, optimize=True)
        pull = (contrasts.T @ pull.reshape(rows.classes, size)).ravel()
        return pull, hessian.reshape(len(pull), len(pull))

    def within(self, basis: Floats) -> JointLoss:
        rows = self.rows.within(self.expanded(basis))
        return replace(self, rows=rows, features=self.features.within(basis))

    def expanded(self, basis: Floats) -> Floats:
        """The classes' weights sum to zero, since a vector added to them all changes nothing."""
        return np.asarray(np.kron(self.rows.contrasts, basis), dtype=float)


def _summed(
    of_block: Callable[[Ints], tuple[Floats, Floats]], rows: SignedRows, size: int
) -> tuple[Floats, Floats]:
    """Add up, over blocks of the rows, the vector and the square matrix that `of_block` gives."""
    pull, hessian = np.zeros(size), np.zeros((size, size))
    blocks = rows.blocks(BLOCK_ENTRIES // (size + rows.row_entries) + 1)
    for at in range(0, len(blocks), 8):  # Each block returns a Hessian, so few are held.
        for block_pull, block_hessian in map_blocks(of_block, blocks[at : at + 8]):
            pull += block_pull
            hessian += block_hessian
    return pull, hessian
