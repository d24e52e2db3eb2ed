"""The references, which the methods are measured against. They have no budget."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from seqgd.comparison.baselines import summed_squares
from seqgd.comparison.methods import TOO_LARGE, LeftOut
from seqgd.engine.objectives.joined import JoinedObjective
from seqgd.engine.objectives.local import LocalObjective
from seqgd.errors import InputError
from seqgd.theory.baseline import sequential_max_margin
from seqgd.theory.problem import Problem
from seqgd.theory.results import NON_SEPARABLE, PARTLY_SEPARABLE, SEPARABLE
from seqgd.theory.rows import Undecided
from seqgd.training.workload import Workload
from seqgd.utils.arrays import Floats

_MAX_PROJECTIONS = 3_000
_SOLVER_WORK = 5e10
"""L-BFGS may spend this many multiplications on the scores of its iterates."""


@dataclass(frozen=True, eq=False)
class Reference:
    """A reference's result. Where it does not apply, `weights` is None and `note` says why."""

    key: str
    weights: Floats | None = None
    note: str | None = None
    rows_kept: int = 0
    numbers_kept: int = 0


def pooled_optimum(work: Workload, thorough: bool, newton: Floats | None) -> Reference:
    """Return the joint loss's minimizer if one is proved to exist, or else the best point found.

    `newton` is where Newton's method ended, if it converged, which is such a proof too.
    """
    plan, problem, rows = work.plan, _affordable(work, thorough), sum(work.plan.rows)
    tasks = [task for task in work.objectives if isinstance(task, LocalObjective)]
    regime = None if problem is None else problem.finding.regime
    if problem is not None and regime == NON_SEPARABLE:
        with suppress(Undecided):
            weights = problem.minimum(plan.loss_function).weights.reshape(plan.shape)
            return Reference("optimum", weights, rows_kept=rows)
    if regime in (SEPARABLE, PARTLY_SEPARABLE):
        return _no_optimum(f"the tasks are {regime}")
    if newton is not None:
        return Reference("optimum", newton, rows_kept=rows)
    if plan.l2 > 0 and plan.intercept and _has_one_class(work):
        return _no_optimum("all rows have one class")
    weights, converged = _minimise(work, tasks)
    if plan.l2 == 0 and min(task.measure(weights).margin for task in tasks) > 0:
        return _no_optimum("the tasks are separable")
    if plan.l2 == 0 and regime != NON_SEPARABLE:
        why = "is beyond float64 or the solver" if regime else TOO_LARGE
        doubt = f"Whether an optimum exists is not known: a proof {why}."
    elif not converged:
        doubt = "It did not reach the optimum; scaling the features (`scale`) helps."
    else:
        return Reference("optimum", weights, rows_kept=rows)
    note = f"The best pooled model found is L-BFGS's. {doubt}"
    return Reference("best_found", weights, note, rows)


def max_margin(work: Workload, stages: int, thorough: bool) -> Reference:
    """Run Sequential Max-Margin in the same order, for at most `_MAX_PROJECTIONS` stages."""
    order = work.plan.order
    if work.plan.shape[0] > 1:
        raise LeftOut("needs two classes")
    if work.plan.l2 > 0:
        raise LeftOut("has no l2 penalty")
    if (problem := _affordable(work, thorough)) is None:
        raise LeftOut(TOO_LARGE)
    taken = min(stages, max(1, _MAX_PROJECTIONS // order.period) * order.period)
    try:
        path = sequential_max_margin(problem, order.visits(0, taken), work.start[0])
    except InputError as error:
        return Reference("max_margin", note=str(error))
    note = f"Sequential Max-Margin was stopped after {taken // order.period:,} cycles."
    return Reference("max_margin", path[-1:], note if taken < stages else None)


def joint_direction(work: Workload, thorough: bool) -> Floats | None:
    """Return ŵ, where the tasks have one and Sequential GD turns toward it."""
    problem = _affordable(work, thorough)
    found = None if problem is None else problem.finding.max_margin
    return None if found is None else found.weights


def _affordable(work: Workload, thorough: bool) -> Problem | None:
    """Return the tasks for the theory, unless there is an l2 penalty or it could take too long."""
    problem = work.require_problem("compare")
    return problem if work.plan.l2 == 0 and (thorough or problem.is_cheap()) else None


def _no_optimum(cause: str) -> Reference:
    note = f"There is no pooled optimum: {cause}, so the loss falls for ever as the weights grow."
    return Reference("optimum", note=note)


def _has_one_class(work: Workload) -> bool:
    return bool(work.data.class_masses(work.plan.classes).any(axis=0).sum() == 1)


def _minimise(work: Workload, tasks: list[LocalObjective]) -> tuple[Floats, bool]:
    """Run L-BFGS from zero, and return the weights and whether the gradient has all but vanished.

    It works on columns of unit size. It takes any width and loss, which Newton's method
    does not.
    """
    from scipy.optimize import minimize

    plan, pooled = work.plan, JoinedObjective([(task, 1.0) for task in tasks])
    decay = 0.0 if plan.decay is None else plan.decay * len(tasks)
    sizes = np.sqrt(sum(summed_squares(task, np.ones((task.rows, 1)))[0] for task in tasks) + decay)
    sizes[sizes == 0] = 1.0

    def objective(point: Floats) -> tuple[float, Floats]:
        w = point.reshape(plan.shape) / sizes
        loss = pooled.measure(w).loss + float((decay * w**2).sum()) / 2
        return loss, ((pooled.gradient(w) + decay * w) / sizes).ravel()

    calls = int(np.clip(_SOLVER_WORK / (plan.shape[0] * sum(t.X.size + 1 for t in tasks)), 50, 3e3))
    tolerance = 1e-6 * np.sqrt(pooled.mass)  # No entry of this gradient passes √n.
    options = {"maxfun": calls, "ftol": 0.0, "gtol": 1e-4 * tolerance, "maxcor": 20}
    with np.errstate(over="ignore", invalid="ignore"):
        found = minimize(
            objective, np.zeros(work.start.size), jac=True, method="L-BFGS-B", options=options
        )
    return found.x.reshape(plan.shape) / sizes, bool(np.abs(found.jac).max() <= tolerance)
