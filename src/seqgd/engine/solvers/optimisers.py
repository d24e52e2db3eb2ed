"""Other first-order rules, whose state carries from stage to stage.

In each, g is the gradient of the task or of its batch, with the l2 and proximal terms.
"""

import math
from copy import deepcopy
from typing import Any

import numpy as np

from seqgd.engine.kernels import rules
from seqgd.engine.objectives.base import Objectives
from seqgd.engine.solvers.descent import GradientDescent, Update
from seqgd.engine.state import NamedArrays, State
from seqgd.errors import InputError
from seqgd.utils.arrays import Floats


class Momentum(GradientDescent):
    """Polyak's heavy ball: v ← 0.9 v + g, and w ← w − η v."""

    rule = rules.MOMENTUM

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"moments": (1, *self.plan.shape)}

    def auto_step_size(self, descent_step: float) -> float:
        """Take a tenth of descent's step, so that a steady gradient moves the weights as far."""
        return super().auto_step_size(descent_step) * (1 - rules.MOMENTUM_KEPT)


class Adam(GradientDescent):
    """Adam (Kingma and Ba, 2015), with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8.

    m ← β₁ m + (1 − β₁) g and v ← β₂ v + (1 − β₂) g². At the run's step t, counting from 1,
    w ← w − η m̂ / (√v̂ + ε), where m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ).
    """

    rule = rules.ADAM

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"moments": (2, *self.plan.shape)}

    def auto_step_size(self, descent_step: float) -> float:
        """Take the usual 0.001, which is a distance for each weight and suits scaled features."""
        return 0.001


class Normalized(GradientDescent):
    """Normalized descent: w ← w − η g / ‖g‖. A gradient of zero moves nothing."""

    rule = rules.NORMALIZED

    def auto_step_size(self, descent_step: float) -> float:
        """Take the square root of descent's step, so that no score moves by more than 1/√β."""
        return math.sqrt(descent_step)


class UserOptimiser(GradientDescent):
    """An object with Optax's `init(w)` and `update(gradient, state, w)`, and its own step size.

    It sees the weights as users do: a vector, or past two classes a row for each. Its state can be
    anything, so it is carried beside the arrays that a model file stores, and is not saved.
    """

    rule = None
    sets_own_step = True

    def init(self, weights: Floats, objectives: Objectives) -> State:
        carried = self.plan.custom_solver.init(_as_shown(weights).copy())
        return State(weights, arrays={"optimiser": carried})

    def _copied(self, arrays: NamedArrays) -> dict[str, Any]:
        """Make a deep copy, since an optimiser may change its state in place."""
        return deepcopy(dict(arrays))

    def _update(self, stage: int, arrays: dict[str, Any]) -> Update:
        def update(gradient: Floats, at: Floats, step: int) -> Floats:
            shown = _as_shown(gradient)
            try:
                move, arrays["optimiser"] = self.plan.custom_solver.update(
                    shown, arrays["optimiser"], _as_shown(at)
                )
            except TypeError as error:
                raise InputError(
                    "Your `solver` must answer update(gradient, state, w) with the move and a new "
                    f"state. It gets nothing else, such as the loss for a line search. ({error})"
                ) from error
            if np.shape(move) != shown.shape:
                raise InputError(
                    f"Your `solver` gave a move of shape {np.shape(move)} for weights of shape "
                    f"{shown.shape}."
                )
            return np.asarray(move, np.float64).reshape(at.shape)

        return update


def _as_shown(weights: Floats) -> Floats:
    return weights[0] if len(weights) == 1 else weights
