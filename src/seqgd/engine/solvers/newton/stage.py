"""One stage: minimise a task's own loss, plus the penalty and what the other tasks left behind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from seqgd.engine.objectives.base import Objective
from seqgd.engine.solvers.lbfgs import InverseHessian
from seqgd.engine.solvers.newton import sums
from seqgd.engine.solvers.newton.coordinates import Coordinates
from seqgd.engine.solvers.newton.expansion import (
    Expansion,
    Kronecker,
    hessian_at,
    hessian_at_zero,
    is_exact,
    times,
    total,
)
from seqgd.utils.arrays import Floats

_LAST_DECREMENT = 1e-16
"""A stage ends after a step whose Newton decrement, −∇f·step, is no more than this."""
_STAGE_TOLERANCE = 1e-4
"""With several tasks, a stage also ends once the decrement falls to this fraction of its first
value, because the other tasks will move the weights anyway."""
_NEGLIGIBLE = 0.01
"""With several tasks, a step whose decrement is below this fraction of the stage's goal is not
worth a pass over the rows. The stored gradient lets the next stage take it."""
_SLOWEST_RATE, _SLOWEST_RATE_ALONE = 0.3, 0.01
"""A new Hessian is taken if a step leaves more than this fraction of the decrement. A stage on the
only task has to go all the way to the optimum, so it is stricter."""
_MAX_HALVINGS = 60
"""The line search gives up after halving a step this many times."""


class Point(NamedTuple):
    """Weights w, with the task's own L(w) and ∇L(w), and the stage's f(w) and ∇f(w)."""

    w: Floats
    loss: float
    own_gradient: Floats
    value: float
    gradient: Floats


@dataclass(frozen=True, eq=False)
class Stage:
    """The function f that a stage minimises, where L is the loss of the visited task.

    f(w) = L(w) + ½ wᵀPw + `slope`·D + ½ Dᵀ (Σ `others`) D, with D = w − `origin`.
    """

    objective: Objective
    coordinates: Coordinates
    origin: Floats
    slope: Floats
    others: Sequence[Kronecker]

    @property
    def unit(self) -> float:
        """The mean weight of a row, but at most 1. The tolerances shrink with it."""
        plan = self.coordinates.plan
        return min(1.0, sum(plan.masses) / sum(plan.rows))

    def at(self, w: Floats) -> Point:
        """Evaluate f and its gradient at w, in one pass over the task's rows."""
        coordinates, D = self.coordinates, w - self.origin
        loss, own_gradient = self.objective.summed(sums.loss_and_gradient, coordinates.centre, w)
        with np.errstate(over="ignore", invalid="ignore"):
            bend = times(self.others, D)
            # The penalty too is measured from the origin, so that a small change keeps its digits.
            rest = np.vdot(D, self.slope + bend / 2 + coordinates.penalised(self.origin + D / 2))
            gradient = own_gradient + self.slope + bend + coordinates.penalised(w)
        return Point(w, float(loss), own_gradient, float(loss + rest), gradient)

    def path(self, arrival: Point, own: Expansion, steps: int, guess: Floats) -> Iterator[Point]:
        """Yield the point after each of at most `steps` steps. `own` is the task's last expansion.

        Far on the wrong side a loss is nearly linear, which Newton's method handles badly. So the
        steps begin at `guess` if that is better than the `arrival`.
        """
        plan, start = self.coordinates.plan, arrival
        loss_at_zero = self.objective.mass * np.log(len(plan.classes.values))
        if guess.any() or arrival.loss > loss_at_zero:
            guessed = self.at(guess)
            if guessed.value < arrival.value:
                start = guessed
        if is_exact(plan):
            return self._newton_steps(start, own.terms(plan), steps)
        return self._lbfgs_steps(start, own.terms(plan), steps)

    def expansion(self, end: Point, own: Expansion) -> Expansion:
        """Return the task's expansion, moved to the `end` of the stage."""
        plan, centre = self.coordinates.plan, self.coordinates.centre
        hessian = hessian_at(end.w, self.objective, plan, centre)
        return replace(own, anchor=end.w, loss=end.loss, gradient=end.own_gradient, hessian=hessian)

    def _newton_steps(self, here: Point, stale: Sequence[Kronecker], steps: int) -> Iterator[Point]:
        """Take Newton steps, beginning with the task's `stale` Hessian from its last visit.

        A Hessian costs many gradients, so one is kept, with BFGS's corrections, for as long as the
        steps converge fast enough to reach the stage's goal.

        After a step that was far too long, the next adds the curvature that it met, as a share of
        H(0) (Levenberg). Otherwise directions without curvature would crowd out all the others.
        """
        alone = len(self.coordinates.plan.tasks) == 1
        slowest_rate = _SLOWEST_RATE_ALONE if alone else _SLOWEST_RATE
        inverse = self._inverse_hessian(stale)
        goal, last_decrement, length, damping = _LAST_DECREMENT * self.unit, np.inf, 1.0, 0.0
        for steps_left in range(steps, 0, -1):
            step = inverse.step(here.gradient)
            decrement = -float(np.vdot(here.gradient, step))
            if steps_left == steps and not alone:
                goal = max(goal, _STAGE_TOLERANCE * min(decrement, 100 * self.unit))
            elif not alone and decrement <= _NEGLIGIBLE * goal:
                return
            rate = min(abs(decrement) / last_decrement, 1.0)
            too_slow = rate > slowest_rate or decrement * rate**steps_left > goal
            if decrement > goal and (too_slow or length < 1 or damping > 0):
                inverse = self._inverse_hessian(self._fresh_terms(here.w, damping))
                step = inverse.step(here.gradient)
                decrement = -float(np.vdot(here.gradient, step))
            before, (here, length) = here, self._line_search(here, step)
            yield here
            if length == 0 or not decrement > goal:
                return
            last_decrement = decrement
            if length < 0.1:
                damping = decrement / (length * self.coordinates.size(step))
            elif length == 1:
                damping = damping / 100 if damping > 1e-20 else 0.0
                inverse.update(here.w - before.w, here.gradient - before.gradient)

    def _fresh_terms(self, w: Floats, damping: float) -> list[Kronecker]:
        """Return the task's Hessian at w, and `damping` times the pooled Hessian at zero."""
        coordinates, plan = self.coordinates, self.coordinates.plan
        terms = [hessian_at(w, self.objective, plan, coordinates.centre)]
        if damping > 0:
            terms.append(hessian_at_zero(plan, coordinates.gram, damping))
        return terms

    def _inverse_hessian(self, own: Sequence[Kronecker]) -> InverseHessian:
        """Factor the Hessian of f, given the terms that stand for the task's `own` part of it."""
        lower = self.coordinates.safe_factor(total(term.dense() for term in (*self.others, *own)))
        return InverseHessian(partial(self.coordinates.solve, lower))

    def _lbfgs_steps(self, here: Point, stale: Sequence[Kronecker], steps: int) -> Iterator[Point]:
        """Take L-BFGS steps, for the Kronecker form, whose Hessians cannot be added and inverted.

        The stored Hessians precondition the steps, as if every class had their mean curvature.
        """
        coordinates, terms, outputs = self.coordinates, [*self.others, *stale], len(here.w)
        mean = total(term.columns * (term.classes.trace() / (outputs - 1)) for term in terms)
        inverse = InverseHessian(partial(coordinates.solve, coordinates.safe_factor(mean)))
        for _ in range(steps):
            before = here
            here, _ = self._line_search(here, inverse.step(here.gradient))
            yield here
            curvature = inverse.update(here.w - before.w, here.gradient - before.gradient)
            if not curvature > _LAST_DECREMENT * self.unit:
                return

    def _line_search(self, here: Point, step: Floats) -> tuple[Point, float]:
        """Halve `step` until it meets Armijo's rule, as far as rounding can tell.

        Returns the new point and the share of the step that was taken, which is 0 on failure. The
        first try is the whole step, or less if that changes the scores by ten times their size.
        """
        decrement, rounding = -np.vdot(here.gradient, step), 1e-13 * (self.unit + here.loss)
        size = self.coordinates.size
        room = 100 * (size(here.w) + sum(self.coordinates.plan.masses))
        for length in np.sqrt(room / max(size(step), room)) * 0.5 ** np.arange(_MAX_HALVINGS):
            there = self.at(here.w + length * step)
            if there.value <= here.value - 1e-4 * length * decrement + rounding:
                return there, length
        return here, 0.0
