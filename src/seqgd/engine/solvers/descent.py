"""The paper's solver: K steps w ← w − η ∇L_m(w), on whole tasks or on batches of their rows."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from seqgd.engine.kernels import packed, rules
from seqgd.engine.kernels.layout import aligned_zeros, padded
from seqgd.engine.objectives.base import GradientTerms, Objective, Objectives
from seqgd.engine.objectives.fused import steps_in_a_call
from seqgd.engine.objectives.local import LocalObjective
from seqgd.engine.objectives.packed import PackedObjectives
from seqgd.engine.solvers.base import Solver
from seqgd.engine.state import Diverged, NamedArrays, State
from seqgd.utils.arrays import Floats, Ints

Update: TypeAlias = Callable[[Floats, Floats, int], Floats]
"""An update takes a gradient, the weights and the count of earlier steps, and returns a move."""


def stage_length(step_size: float, steps: int, proximal: float) -> float:
    """Return how far a stage moves along a constant gradient: ηK, or (1 − (1 − ημ)^K)/μ.

    With a proximal term, δ = −η Σ_k (1 − ημ)^(K−1−k) g_k. So −δ over this length is a weighted mean
    of the gradients g_k, free of the proximal term's own pull, as drift correction needs.
    """
    if (rate := step_size * proximal) < 1e-300:
        return step_size * steps
    with np.errstate(over="ignore"):
        lost = -np.expm1(steps * np.log1p(-rate)) if rate < 1 else 1 - np.float64(1 - rate) ** steps
    return float(lost / proximal)


class GradientDescent(Solver):
    """Plain gradient descent, whose loop every other first-order rule shares.

    With drift correction it keeps `drift`: each task's mean gradient in its latest stage.
    """

    rule: int | None = rules.PLAIN
    """The compiled kernels know the update rule by this number, or not at all if it is None."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        plan = self.plan
        return {"drift": (len(plan.tasks), *plan.shape)} if plan.correct_drift else {}

    def auto_step_size(self, descent_step: float) -> float:
        """Shrink the step for mini-batches.

        A batch of b of a task's n rows is scaled by n/b, and at worst so is its curvature.
        """
        rows = max(self.plan.rows)
        return descent_step * (min(self.plan.batch_size or rows, rows) / rows)

    def stage(self, state: State, objective: Objective, task: int) -> tuple[Floats, NamedArrays]:
        steps, terms = self.plan.steps_at(state.stage, task), self._terms(state, task)
        arrays = self._copied(state.arrays)
        if self._is_plain:
            step_size = self.plan.step_size_at(state.stage)
            delta = objective.descend(state.weights, step_size, steps, terms)
        else:
            with np.errstate(over="ignore", invalid="ignore"):  # `advance` reports divergence.
                delta = deque(self._walk(state, objective, task, arrays), maxlen=1)[0]
        if terms.shift is not None:
            length = stage_length(self.plan.step_size_at(state.stage), steps, terms.proximal)
            with np.errstate(all="ignore"):
                arrays["drift"][task] = -delta / length - terms.shift
        return delta, arrays

    def iterates(self, state: State, objective: Objective, task: int) -> Iterator[Floats]:
        w, inside = state.weights, self.plan.steps_at(state.stage, task) - 1
        if not self._is_plain:
            walk = self._walk(state, objective, task, self._copied(state.arrays))
            yield from (w + delta for delta in islice(walk, inside))
            return
        step_size, terms = self.plan.step_size_at(state.stage), self._terms(state, task)
        shift = np.zeros_like(w) if terms.shift is None else terms.shift
        for _ in range(inside):
            yield (w := w + objective.descend(w, step_size, 1, terms))
            if terms.proximal:  # The next call starts from w, but the pull is to the stage's start.
                terms = terms._replace(shift=shift + terms.proximal * (w - state.weights))

    def advance(self, state: State, objectives: Objectives, order: Ints) -> State:
        if (
            isinstance(objectives, PackedObjectives)
            and self.plan.step_size is not None
            and not self.plan.scheduled
            and self._most_steps <= steps_in_a_call(objectives.pack.step_work)
        ):
            return self._advance_packed(state, objectives, order) if len(order) else state
        return super().advance(state, objectives, order)

    @property
    def _is_plain(self) -> bool:
        return self.rule == rules.PLAIN and self.plan.batch_size is None

    def _terms(self, state: State, task: int) -> GradientTerms:
        """Return what this stage adds to the task's gradient.

        Drift correction swaps the task's own latest gradient for the mean over all tasks.
        """
        drift = state.arrays.get("drift")
        shift = None if drift is None else drift.mean(axis=0) - drift[task]
        return GradientTerms(self.plan.decay, shift, self.plan.proximal_at(state.stage))

    def _copied(self, arrays: NamedArrays) -> dict[str, Any]:
        return {name: array.copy() for name, array in arrays.items()}

    def _update(self, stage: int, arrays: dict[str, Any]) -> Update:
        """Return the update rule for one stage. Calling it changes `arrays` in place."""
        step_size, moments = self.plan.step_size_at(stage), _flat(arrays, "moments")

        def update(gradient: Floats, at: Floats, step: int) -> Floats:
            rules.to_direction(self.rule or rules.PLAIN, gradient.ravel(), moments, step)
            gradient *= -step_size
            return gradient

        return update

    def _walk(
        self, state: State, objective: Objective, task: int, arrays: dict[str, Any]
    ) -> Iterator[Floats]:
        """Yield the displacement after each step of a stage."""
        terms, update = self._terms(state, task), self._update(state.stage, arrays)
        size, seed = self.plan.batch_size or objective.rows, np.uint64(self.plan.order.seed)
        delta, deck = np.zeros_like(state.weights), np.empty(objective.rows, np.int64)
        for step in range(self.plan.steps_at(state.stage, task)):
            at, batch = state.weights + delta, objective
            if size < objective.rows:
                assert isinstance(objective, LocalObjective)
                first = rules.draw_batch(deck, size, seed, state.stage, step)
                batch = objective.batch(deck[first : first + size])
            gradient = terms.add_to(batch.gradient(at), at, delta)
            yield (delta := delta + update(gradient, at, state.step + step))

    @cached_property
    def _most_steps(self) -> int:
        return max(self.plan.steps)

    @cached_property
    def _steps_and_lengths(self) -> tuple[Ints, Floats]:
        plan = self.plan
        lengths = [stage_length(plan.step_size_at(0), k, plan.proximal) for k in plan.steps]
        return np.array(plan.steps), np.array(lengths)

    def _advance_packed(self, state: State, tasks: PackedObjectives, order: Ints) -> State:
        """Take all the stages of `order` in one compiled call."""
        plan, period = self.plan, self.plan.order.period
        position, deltas = state.stage % period, np.empty((period, *plan.shape))
        if position:
            deltas[:position] = state.displacements
        arrays, (steps, lengths) = self._copied(state.arrays), self._steps_and_lengths
        done, w = tasks.pack.stages(
            state.weights,
            plan.step_size_at(state.stage),
            steps,
            GradientTerms(plan.decay, None, plan.proximal),
            order,
            deltas,
            position,
            (_flat(arrays, "drift"), lengths),
            None if self._is_plain else self._optimiser(state, tasks.pack.width, arrays),
        )
        if done < len(order):  # The failed stage has spoilt the arrays, so take the others again.
            raise Diverged.on_task(self.advance(state, tasks, order[:done]), plan, int(order[done]))
        same = plan.common_steps
        step = state.step + (done * same if same else int(steps[order].sum()))
        held = (position + done - 1) % period + 1
        return State(w, state.stage + done, step, tuple(deltas[:held]), arrays)

    def _optimiser(self, state: State, rows: int, arrays: NamedArrays) -> packed.Optimiser:
        size = min(self.plan.batch_size or rows, rows)
        return packed.Optimiser(
            self.rule or rules.PLAIN,
            _flat(arrays, "moments"),
            size,
            np.uint64(self.plan.order.seed),
            np.array([state.stage, state.step]),
            np.empty(rows, np.int64),
            aligned_zeros(self.plan.shape[1] + 2, padded(size) if size < rows else 0),
        )


def _flat(arrays: NamedArrays, name: str) -> Floats:
    """Return a view of the named array with one set of weights a row, or an empty array."""
    return arrays[name].reshape(len(arrays[name]), -1) if name in arrays else np.empty((0, 0))
