"""The statistics of a logistic regression, from the expansions that its tasks have left."""

from collections.abc import Sequence

import numpy as np

from seqgd.engine.plan import Plan
from seqgd.engine.solvers.diagnosis import Withheld
from seqgd.engine.solvers.newton.coordinates import Coordinates
from seqgd.engine.solvers.newton.expansion import Expansion
from seqgd.utils.arrays import Floats


def why_no_covariance(plan: Plan) -> Withheld | None:
    """Return the reason why even a converged state of this plan has no covariance, if any."""
    if plan.l2 > 0:
        return Withheld.PENALTY
    if plan.class_weight is not None or plan.task_weight is not None:
        return Withheld.REWEIGHTED
    return None


def deviance(w: Floats, expansions: Sequence[Expansion]) -> float:
    """Return twice the sum of the expansions at w, without their damping."""
    total = 0.0
    for expansion in expansions:
        D = w - expansion.anchor
        total += expansion.loss + np.vdot(D, expansion.gradient + expansion.hessian.times(D) / 2)
    return 2 * float(total)


def covariance_in_data_units(
    coordinates: Coordinates, covariance: Floats, not_estimable: Sequence[int]
) -> Floats:
    """Map the covariance of the solver's weights to that of the coefficients in the table.

    Past two classes, these are each class's coefficients less their mean over the classes.
    """
    outputs, columns = coordinates.plan.shape
    for _ in range(2):  # The map is applied to the rows, and then to the columns.
        mapped = coordinates.coefficients(covariance.reshape(-1, columns))
        mapped = mapped.reshape(-1, outputs, columns)
        if outputs > 1:
            mapped -= mapped.mean(axis=1, keepdims=True)
        covariance = mapped.reshape(covariance.shape).T
    unknown = np.tile(np.isin(np.arange(columns), not_estimable), outputs)
    return np.where(unknown | unknown[:, None], np.nan, (covariance + covariance.T) / 2)
