"""The estimator has no summary to put advice in, so it gives that on scaling as a warning."""

from dataclasses import replace

import numpy as np

from seqgd.engine.solvers import solver_of
from seqgd.measures.advice import advise_preprocessing
from seqgd.outcome import Outcome
from seqgd.training.source import DataSource

_FAR = 0.01
"""A fit is far from converged if standardised features promise to lower its loss by this share."""


def scaling_warning(outcome: Outcome, data: DataSource) -> str | None:
    """Return a warning if the features are uneven, and the fit has really suffered from that.

    In standardised coordinates the curvature along each weight is at most β times the rows. So the
    gradient g there promises a fall in the loss of at least g² / (2 β rows), weight by weight.
    """
    plan, last, w = outcome.plan, outcome.records[-1], outcome.state.weights
    unscaled = solver_of(plan).needs_scaling and plan.scaling.kind == "none"
    if not unscaled or last["task_accuracy"].min() == 1:
        return None
    moments = data.moments(full=False, plan=plan)
    # Leaving the intercept out is a choice here, and needs no advice.
    advice = next(advise_preprocessing(replace(plan, intercept=True), moments), None)
    if advice is None:
        return None
    gradient = np.sum([task.gradient(w) for task in data.bind(plan)], axis=0)
    width, varies = plan.encoding.width, moments.deviation > 0
    slopes, variances = gradient[:, :width] + plan.l2 * w[:, :width], moments.deviation**2
    if plan.intercept:
        slopes -= gradient[:, width:] * moments.mean
    else:
        variances += moments.mean**2
    curvatures = plan.loss_function.smoothness * moments.count * variances + plan.l2
    promise = (slopes[:, varies] ** 2 / curvatures[varies]).sum() / 2
    far = promise > _FAR * last["task_loss"].sum()
    return f"The fit is far from converged. {advice}" if far else None
