"""The coordinates that a stage works in: centred on all rows so far, and over their classes."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from seqgd.engine.solvers.replay.blocks import Block
from seqgd.utils.arrays import Floats

_JITTER = 1e-10
"""This is added to the preconditioner's unit diagonal, since columns may be dependent."""


class Coordinates:
    """Weights for rows [features − `centre`, 1], with one row for each class that has a block.

    The stored weights differ from these in two ways. They have a row for every class of the plan,
    and they are not centred, because the centre moves whenever a task is added.
    """

    def __init__(self, blocks: Sequence[tuple[int, Block]], classes: int) -> None:
        self.seen = np.bincount([label for label, _ in blocks], minlength=classes) > 0
        """Whether each class of the plan has a block."""
        self.positions = np.cumsum(self.seen) - 1
        """The row of the weights that belongs to each seen class of the plan."""
        masses = np.array([block.mass for _, block in blocks])
        self.mass = float(masses.sum())
        shares, means = masses / self.mass, np.array([block.mean for _, block in blocks])
        self.centre: Floats = shares @ means
        roots = np.sqrt(shares)
        axes = [root * block.axes for root, (_, block) in zip(roots, blocks, strict=True)]
        factor = np.vstack([roots[:, None] * (means - self.centre), *axes])
        residual = shares @ np.array([block.residual for _, block in blocks])
        self.metric = np.diag(np.append(residual, 1.0))
        """The mean of xxᵀ over the centred rows, as far as the blocks tell it."""
        self.metric[:-1, :-1] += factor.T @ factor

    def centred(self, weights: Floats) -> Floats:
        """Convert stored weights to these coordinates."""
        w = weights[self.seen]
        w[:, -1] += w[:, :-1] @ self.centre
        return w

    def stored(self, w: Floats) -> Floats:
        """Convert weights back, with a row of zeros for each class that has no block."""
        weights = np.zeros((len(self.seen), w.shape[1]))
        weights[self.seen] = w
        weights[:, -1] -= weights[:, :-1] @ self.centre
        return weights

    def centred_gradient(self, gradient: Floats) -> Floats:
        """Convert a stored gradient to these coordinates."""
        g = gradient[self.seen]
        g[:, :-1] -= np.outer(g[:, -1], self.centre)
        return g

    def stored_gradient(self, g: Floats) -> Floats:
        """Convert a gradient back, with a row of zeros for each class that has no block."""
        gradient = np.zeros((len(self.seen), g.shape[1]))
        gradient[self.seen] = g
        gradient[:, :-1] += np.outer(gradient[:, -1], self.centre)
        return gradient

    def size(self, move: Floats) -> float:
        """Return the mean, over the rows, of the squared change that `move` makes in the scores."""
        return float(np.vdot(move, move @ self.metric))

    def preconditioner(self, curvature: float, penalty: Floats) -> Callable[[Floats], Floats]:
        """Return a function that divides a gradient by `curvature` × metric + diag(`penalty`)."""
        matrix = curvature * self.metric + np.diag(penalty)
        scales = 1 / np.sqrt(matrix.diagonal())
        matrix *= np.outer(scales, scales)
        np.fill_diagonal(matrix, 1 + _JITTER)
        lower = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        inverse = linalg.lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
        inverse += np.tril(inverse, -1).T
        inverse *= np.outer(scales, scales)
        return lambda gradient: gradient @ inverse
