"""This module integrates from the switch to the horizon, and estimates the error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqgd.engine.forward.cycle import OSCILLATES, CycleMap, IntegrationError
from seqgd.engine.forward.flow import ROUGH, ROUNDING, Flow, norm
from seqgd.engine.forward.span import EPSILON
from seqgd.engine.state import Diverged
from seqgd.utils.arrays import Floats

WEIGHT_TOLERANCE = 1e-7
LOSS_TOLERANCE = 1e-5
"""These two are the largest relative errors that are accepted in the weights and in the loss."""

_LOOSENESS = 10.0
_SAFETY = 2.0
_MIN_ERROR = 3e-11
"""No smaller relative error is claimed, however well the two paths agree."""
_NEWTON_STEPS = 25


class Inexact(ArithmeticError):
    """The tolerance holds up to cycle `reached`, but not at `failed`."""

    def __init__(self, reached: float, failed: float, cause: str) -> None:
        super().__init__(cause)
        self.reached, self.failed = reached, failed


@dataclass
class IntegratedPath:
    """This holds the coordinates at the cycles asked for, and their largest relative errors."""

    path: dict[float, Floats] = field(default_factory=dict)
    weight_error: float = 0.0
    loss_error: float = 0.0


def integrate(
    cycle_map: CycleMap,
    switch: int,
    weights: Floats,
    cycles: Sequence[float],
    pause: Callable[[], None],
) -> IntegratedPath:
    """Integrate twice from `weights` at cycle `switch`. Keep the better path, or raise `Inexact`.

    The second path has a tighter tolerance, so the gap between the two is about the error of the
    first, and well above that of the second.
    """
    result, w = IntegratedPath(), cycle_map.span.coordinates(weights)
    reached, cycle = float(switch), cycles[0]
    try:
        with np.errstate(all="ignore"):
            fine = Flow(cycle_map, switch, w)
            rough = fine.loosened(_LOOSENESS)
            for cycle in cycles:
                pause()
                roughly, w = rough.at(cycle), fine.at(cycle)
                gap = _SAFETY * (roughly - w)
                rounding = _rounding_error(cycle_map, fine, w, cycle)
                floor = (_MIN_ERROR + EPSILON * switch) * w
                weight_error = (norm(gap) + rounding + norm(floor)) / (norm(w) or 1.0)
                whole = cycle_map.span.weights(w, weights)
                loss_error = cycle_map.loss_change(whole, w, (gap, floor)) + _MIN_ERROR
                if not (weight_error <= WEIGHT_TOLERANCE and loss_error <= LOSS_TOLERANCE):
                    raise IntegrationError(ROUGH if rounding <= norm(gap) else ROUNDING)
                result.weight_error = max(result.weight_error, weight_error)
                result.loss_error = max(result.loss_error, loss_error)
                result.path[cycle], reached = w, cycle
            # A new Jacobian raises an error if the run has begun to oscillate since the last one.
            cycle_map.contraction(w)
    except IntegrationError as error:
        # An oscillation is noticed only with a new Jacobian, so it may have begun at any time.
        raise Inexact(switch if str(error) == OSCILLATES else reached, cycle, str(error)) from None
    except (Diverged, np.linalg.LinAlgError):
        raise Inexact(reached, cycle, ROUGH) from None
    return result


def _rounding_error(cycle_map: CycleMap, flow: Flow, w: Floats, cycle: float) -> float:
    """Estimate the error in the weights that the rounding of every cycle has added up to.

    It accumulates along a direction until the cycles contract it away. Both paths may share this
    error, so their gap need not show it.
    """
    noise, memory = cycle_map.noise(w), cycle * math.log(cycle)
    if (unchecked := norm(noise) * memory) <= _MIN_ERROR * norm(w):
        return unchecked
    # The cosines give three trial errors whose entries have mixed signs.
    errors = noise[:, None] * np.cos(np.outer(np.arange(len(w)) ** 2, (1, 2, 3)))
    return norm(np.linalg.solve(flow.contraction() + np.eye(len(w)) / memory, errors).ravel())


def limit_cycle(cycle_map: CycleMap, weights: Floats) -> Floats | None:
    """Return an attracting fixed point of the cycle near `weights`, or None if none is found."""
    w = cycle_map.span.coordinates(weights)
    try:
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                A = cycle_map.contraction(w)
                step: Floats = np.linalg.solve(A, cycle_map.displacement(w)).astype(float)
                w = w + step
                rounding = norm(cycle_map.noise(w)) / np.linalg.svd(A, compute_uv=False)[-1]
                if norm(step) <= rounding + 1e-13 * norm(w):
                    reach = max(
                        np.abs(rows.margins(np.ones(len(w)))).max() for rows in cycle_map.rows
                    )
                    precise = (rounding + norm(step)) * reach < 1e-6
                    return cycle_map.span.weights(w, weights) if precise else None
    except (IntegrationError, Diverged, np.linalg.LinAlgError):
        pass
    return None
