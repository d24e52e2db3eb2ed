"""The solver: what it stores, when it stops, and what it says of a run that has not converged."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqgd.data.moments import Moments
from seqgd.engine.objectives.base import Objective, Objectives
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.base import Solver
from seqgd.engine.solvers.diagnosis import Diagnosis, Status, Withheld
from seqgd.engine.solvers.newton import inference, sums
from seqgd.engine.solvers.newton.bound import Certificate, certify, remainder
from seqgd.engine.solvers.newton.coordinates import Coordinates, centre_of
from seqgd.engine.solvers.newton.expansion import (
    MAX_EXACT_WEIGHTS,
    Expansion,
    Kronecker,
    first_expansions,
    is_exact,
    times,
    total,
    written,
)
from seqgd.engine.solvers.newton.layout import array_shapes
from seqgd.engine.solvers.newton.stage import Point, Stage
from seqgd.engine.state import NamedArrays, State
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.threads import serial_blas

_NO_GAIN = 1e-12
"""A stage is idle if it lowers the loss by less than this for each row."""
_IDLE_VISITS = 3
"""Enough for Newton's method to go from idle to rounding, if there is a minimizer to reach."""
_USUAL_CYCLES = 5
"""This many cycles nearly always give an error bound, if there is a minimizer."""
_MAX_STALENESS = 0.02
"""Stored Hessians with this ρ give standard errors to 1%."""


class Newton(Solver):
    """An incremental Newton method, whose fixed point is the pooled optimum in any order.

    Each task leaves the second-order expansion Q_m of its loss at the weights where it last
    finished, at first zero. A stage on task m takes at most K steps towards the minimum of

        L_m(w) + Σ_{q≠m} Q_q(w) + ½ λ‖w‖²

    and renews Q_m. docs/newton.md has the method.
    """

    stops_early = True
    sets_own_step = True
    needs_scaling = False
    _coordinates: Coordinates | None = None

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Raises `InputError` for a plan that this solver cannot take."""
        return array_shapes(self.plan)

    def init(self, weights: Floats, objectives: Objectives) -> State:
        rows = [objectives[task] for task in range(len(self.plan.tasks))]
        return self._first(weights, *first_expansions(self.plan, rows))

    def init_from_sums(self, weights: Floats, tasks: Sequence[tuple[Moments, Floats]]) -> State:
        """`init` without the rows. All sums are of the scaled rows, and count their weights.

        For each task: the full moments of its features, and the sum of each class's rows, as
        classes × columns, with the intercept's column of ones.
        """
        centre = centre_of(self.plan, Moments.merged(moments for moments, _ in tasks))
        expansions = [Expansion.of_sums(self.plan, centre, *task) for task in tasks]
        return self._first(weights, centre, expansions)

    def renewed(self, state: State, objective: Objective, task: int) -> State:
        """`state` without any trace of the task's earlier rows, and as if it had yet to visit."""
        arrays = {key: np.zeros(size) for key, size in self.shapes().items()} | dict(state.arrays)
        arrays["visited"] = _with_entry(arrays["visited"], task, 0)
        fresh = Expansion.of_rows(self.plan, arrays["offset"], objective)
        return replace(state, arrays=self._restarted(written(arrays, {task: fresh})))

    def stage(self, state: State, objective: Objective, task: int) -> tuple[Floats, NamedArrays]:
        plan, arrays = self.plan, state.arrays
        if self.halted(state):
            return np.zeros(plan.shape), arrays
        stage, arrival, own, path = self._begin(state, objective, task)
        (end,) = deque(path, maxlen=1)
        own = stage.expansion(end, own)
        after = written(arrays, {task: own}) | {"point": end.w}
        if f"shortfall_{task}" in arrays and not arrays["visited"][task]:
            (after[f"shortfall_{task}"],) = objective.summed(sums.shortfall, arrays["offset"])
        after["visited"] = _with_entry(arrays["visited"], task, state.stage + 1)
        if (state.stage + 1) % len(plan.tasks) == 0:  # Once a cycle, shed the sums' rounding.
            after = self._summed(after)
        elif is_exact(plan):
            after["hessian"] = total(term.dense() for term in (*stage.others, *own.terms(plan)))
            after["gradient"] = stage.slope + times(stage.others, end.w - arrival.w) + own.gradient
        idle = arrival.value - end.value <= _NO_GAIN * sum(plan.masses)
        after["idle"] = idle * _with_entry(arrays["idle"], task, arrays["idle"][task] + 1)
        if after["idle"].min() == after["idle"][task] == _IDLE_VISITS:
            after["halted"] = (
                np.array([self.certificate(replace(state, arrays=after)) is None]) * 1.0
            )
        return stage.coordinates.trained(end.w) - state.weights, after

    def iterates(self, state: State, objective: Objective, task: int) -> Iterator[Floats]:
        if not self.halted(state):
            stage, _, _, path = self._begin(state, objective, task)
            yield from (stage.coordinates.trained(point.w) for point in list(path)[:-1])

    def advance(self, state: State, objectives: Objectives, order: Ints) -> State:
        """With all rows at hand, a run that converges ends with Hessians at its last weights."""
        plan = self.plan
        state = super().advance(state, objectives, order)
        with serial_blas():
            if len(objectives) < len(plan.tasks) or not self.converged(state):
                return state
            w, fresh = state.arrays["point"], {}
            for task, own in enumerate(self.expansions(state)):
                if not np.array_equal(own.anchor, w):
                    alone = Stage(objectives[task], self.coordinates(state), w, 0 * w, ())
                    fresh[task] = alone.expansion(alone.at(w), own)
            return replace(state, arrays=self._summed(written(state.arrays, fresh)))

    def certificate(self, state: State) -> Certificate | None:
        """None in the Kronecker form, before every task's first visit, and far from a minimizer."""
        if not (is_exact(self.plan) and state.arrays["visited"].all()):
            return None
        grams = [_counted_once(state, task) for task in range(len(self.plan.tasks))]
        with serial_blas():
            coordinates = self.coordinates(state)
            return certify(coordinates, state.arrays["point"], self.expansions(state), grams)

    def diagnose(self, state: State, *, all_correct: bool = False) -> Diagnosis:
        plan = self.plan
        separated = all_correct and plan.l2 == 0
        if not is_exact(plan):
            return Diagnosis(Status.SEPARATED if separated else Status.APPROXIMATE)
        if separated or self.halted(state):
            return Diagnosis(Status.SEPARATED, withheld=Withheld.NOT_CONVERGED)
        if not state.arrays["visited"].any():
            return Diagnosis(Status.UNFINISHED, withheld=Withheld.NOT_CONVERGED)
        with serial_blas():
            coordinates, certificate = self.coordinates(state), self.certificate(state)
            dependent = coordinates.changed_terms(coordinates.null) if plan.l2 == 0 else ()
            withheld = inference.why_no_covariance(plan)
            task, patience = self.next_task(state), _USUAL_CYCLES * len(plan.tasks)
            overdue = state.stage - state.arrays["visited"][task] >= patience
            found = Diagnosis(
                Status.CONVERGED if self._meets(certificate, plan.tol) else Status.UNFINISHED,
                error_bound=None if certificate is None else certificate.error_bound,
                overdue_task=task if overdue else None,
                slow=certificate is None and state.stage >= patience,
                withheld=withheld or Withheld.NOT_CONVERGED,
                dependent=dependent,
            )
            if certificate is None or not self._meets(certificate, max(plan.tol, Plan.tol)):
                return found
            deviance = inference.deviance(state.arrays["point"], self.expansions(state))
            parameters = (len(plan.classes.values) - 1) * (plan.shape[1] - len(coordinates.null))
            covariance = None
            if withheld is None:
                covariance = inference.covariance_in_data_units(
                    coordinates, certificate.inverse, dependent
                )
            return replace(
                found,
                deviance=deviance,
                parameters=parameters,
                aic=deviance + 2 * parameters if plan.l2 == 0 else None,
                covariance=covariance,
                withheld=withheld,
            )

    def _meets(self, certificate: Certificate | None, tol: float) -> bool:
        if certificate is None or tol == 0 or certificate.error_bound > tol:
            return False
        has_errors = inference.why_no_covariance(self.plan) is None
        return certificate.staleness <= _MAX_STALENESS or not has_errors

    def converged(self, state: State) -> bool:
        """The stalest task alone mostly settles it, at a cost that is the same for any number."""
        plan, task = self.plan, self.next_task(state)
        if plan.tol == 0 or self.halted(state) or not is_exact(plan):
            return False
        stalest, gram = Expansion.read(state.arrays, task), _counted_once(state, task)
        with serial_blas():
            if remainder(plan, state.arrays["point"], stalest, gram)[1] > plan.tol:
                return False
        return self._meets(self.certificate(state), plan.tol)

    def halted(self, state: State) -> bool:
        """Whether the loss has stopped falling with no minimizer shown. Stages then do nothing."""
        return bool(state.arrays["halted"][0])

    def next_task(self, state: State) -> int:
        """The task that has waited longest for a stage."""
        return int(state.arrays["visited"].argmin())

    def expansions(self, state: State) -> list[Expansion]:
        """What each task has left."""
        return [Expansion.read(state.arrays, task) for task in range(len(self.plan.tasks))]

    def coordinates(self, state: State) -> Coordinates:
        """Those of the state's arrays. Finding the dependent columns is worth doing only once."""
        arrays = state.arrays
        if self._coordinates is None or self._coordinates.gram is not arrays["gram"]:
            self._coordinates = Coordinates(self.plan, arrays["offset"], arrays["gram"])
        return self._coordinates

    def _first(self, weights: Floats, centre: Floats, expansions: list[Expansion]) -> State:
        arrays = {key: np.zeros(size) for key, size in self.shapes().items()} | {"offset": centre}
        return State(weights, arrays=self._restarted(written(arrays, dict(enumerate(expansions)))))

    def _restarted(self, arrays: dict[str, Floats]) -> dict[str, Floats]:
        gram = total(arrays[f"gram_{task}"] for task in range(len(self.plan.tasks)))
        with serial_blas():
            return self._summed(arrays) | {
                "gram": gram,
                "idle": np.zeros_like(arrays["idle"]),
                "halted": np.zeros(1),
            }

    def _summed(self, arrays: dict[str, Floats]) -> dict[str, Floats]:
        """With the Hessian and gradient of Σ Q_m at the point, which stages keep up to date."""
        plan = self.plan
        if not is_exact(plan):
            return arrays
        expansions = [Expansion.read(arrays, task) for task in range(len(plan.tasks))]
        return arrays | {
            "hessian": total(term.dense() for each in expansions for term in each.terms(plan)),
            "gradient": total(each.slope(plan, arrays["point"]) for each in expansions),
        }

    def _begin(
        self, state: State, objective: Objective, task: int
    ) -> tuple[Stage, Point, Expansion, Iterator[Point]]:
        """The stage's problem, where it begins, the task's expansion once damped, and the steps."""
        plan, arrays, coordinates = self.plan, state.arrays, self.coordinates(state)
        w, own = arrays["point"], Expansion.read(arrays, task)
        if is_exact(plan):
            slope = arrays["gradient"] - own.slope(plan, w)
            others = [Kronecker(arrays["hessian"] - total(it.dense() for it in own.terms(plan)))]
        else:
            rest = [each for m, each in enumerate(self.expansions(state)) if m != task]
            slope = total([0 * w, *(each.slope(plan, w) for each in rest)])
            others = [term for each in rest for term in each.terms(plan)]
        stage = Stage(objective, coordinates, w, slope, others)
        arrival = stage.at(w)
        own = own.damped(plan, w, arrival.loss, stage.unit)
        guess = 0 * w if state.stage else coordinates.least_norm(coordinates.centred(state.weights))
        return stage, arrival, own, stage.path(arrival, own, plan.steps[task], guess)


KRONECKER_FORM = (
    f"Past {MAX_EXACT_WEIGHTS:,} weights `solver='newton'` keeps Hessians in an approximate "
    "Kronecker form. Its accuracy settles within a few `cycles`, but it has no error bound or "
    "standard errors, and does not stop early."
)


def separation(plan: Plan) -> str:
    """The warning for rows whose loss has no minimizer."""
    cause = "The data are separated: some rows can be classified with ever more certainty, so"
    if plan.l2 > 0:
        return (
            f"{cause} no minimizer could be found. Either a class has no rows that count, or `l2` "
            "is too small for these features."
        )
    return (
        f"{cause} the loss has no minimizer, and the size of the coefficients means nothing. Add a "
        "penalty, such as `l2=1`."
    )


def _counted_once(state: State, task: int) -> Floats:
    """The task's Σ xxᵀ, with every row counted at least once."""
    gram, lacking = state.arrays[f"gram_{task}"], state.arrays.get(f"shortfall_{task}")
    return gram if lacking is None else gram + lacking


def _with_entry(values: Floats, index: int, value: float) -> Floats:
    changed = values.copy()
    changed[index] = value
    return changed
