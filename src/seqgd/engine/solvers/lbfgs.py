"""The steps of limited-memory BFGS (L-BFGS), for any solver that brings its own line search."""

from collections import deque
from collections.abc import Callable

import numpy as np

from seqgd.utils.arrays import Floats

_PAIRS = 10
"""The number of recent steps from which the curvature is estimated."""


class InverseHessian:
    """An estimate of a function's inverse Hessian, from how its gradient changed in recent steps.

    `precondition` multiplies a gradient by a first guess at that matrix. The guess is rescaled to
    fit the latest step, so after the first step its overall size does not matter.
    """

    def __init__(self, precondition: Callable[[Floats], Floats]) -> None:
        self._precondition = precondition
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_PAIRS)

    def step(self, gradient: Floats) -> Floats:
        """Return minus the estimate times `gradient`, by the two-loop recursion."""
        step, shares = -gradient, []
        for move, change, curvature in reversed(self._pairs):
            shares.append(np.vdot(move, step) / curvature)
            step -= shares[-1] * change
        step = self._precondition(step)
        if self._pairs:
            _, change, curvature = self._pairs[-1]
            step *= curvature / np.vdot(change, self._precondition(change))
        for move, change, curvature in self._pairs:
            step += (shares.pop() - np.vdot(change, step) / curvature) * move
        return step

    def update(self, move: Floats, change: Floats) -> float:
        """Take in a `move` of the weights, and the `change` of the gradient that came with it.

        Returns their inner product, which is the curvature along the move. A pair without
        positive curvature is left out, since it would make the estimate indefinite.
        """
        curvature = float(np.vdot(move, change))
        if curvature > 0:
            self._pairs.append((move, change, curvature))
        return curvature
