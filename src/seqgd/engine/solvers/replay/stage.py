"""One stage: minimise a task's own loss, the penalty, and the replayed losses of the others.

With L the true loss, G the loss of the draws, and a, k, c and ε from each `Correction`, it is

    L_t(W) + λ‖W‖²/2 + Σ_{q≠t} [G_q(W) + k_q + ⟨c_q, W − a_q⟩ + ε_q ‖W − a_q‖²/2].

At W = a_q the bracket has the value and the gradient of L_q. So once the weights stand still from
one stage to the next, they are those of the pooled model.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from seqgd.engine.objectives.base import Objective
from seqgd.engine.solvers.lbfgs import InverseHessian
from seqgd.engine.solvers.replay.coordinates import Coordinates
from seqgd.engine.solvers.replay.losses import ReplayedLoss, task_loss
from seqgd.engine.solvers.replay.memory import Correction, Memory
from seqgd.utils.arrays import Floats

_TYPICAL_CURVATURE = 0.1
"""The preconditioner assumes this curvature of a row's loss, shared among the classes."""
_LEAST_GAIN = 1e-8
"""A stage ends once a step promises to lower the loss by less than this for each row."""
_STAGE_TOLERANCE = 1e-4
"""A stage beside other tasks' draws also ends once a step gains less than this share of what the
stage has gained. The draws are a larger source of error than the steps that this leaves out."""
_ARMIJO = 1e-4
"""A step is taken if it lowers the loss by this share of what its slope promises."""
_HARMLESS_ERROR = 1e-6
"""A correction that underestimates the loss by less than this for each row needs no damping."""


class Point(NamedTuple):
    """Weights in a stage's coordinates, with the value and the gradient of its sum there."""

    w: Floats
    value: float
    gradient: Floats
    own_loss: float
    """The part of `value` that comes from the rows of the task at hand."""
    own_gradient: Floats


class Stage:
    """The sum that a stage minimises. Without a task at hand, every task is replayed."""

    def __init__(
        self, memory: Memory, l2: float, number: int | None = None, task: Objective | None = None
    ) -> None:
        self._memory, self._number, self._task = memory, number, task
        self.coordinates = coordinates = Coordinates(memory.blocks(), len(memory.point))
        self._replayed = ReplayedLoss(memory.blocks(without=number), coordinates)
        origin = coordinates.centred(memory.point)
        self._origin = origin - origin.mean(axis=0)
        # Two classes are one row of weights to everybody else: the difference of these two.
        self._penalty = np.full(origin.shape[1], 2 * l2 if len(origin) == 2 else l2)
        self._penalty[-1] = 0.0
        self._constant, self._slope, self._damping = self._expand_about_origin()
        self._is_rough = task is not None and bool(memory.blocks(without=number))
        self.start = self._at(self._origin)

    def path(self, steps: int) -> Iterator[Point]:
        """Yield the point after each of at most `steps` steps of L-BFGS."""
        here, coordinates = self.start, self.coordinates
        curvature = _TYPICAL_CURVATURE * coordinates.mass / len(here.w) + self._damping
        inverse = InverseHessian(coordinates.preconditioner(curvature, self._penalty))
        for _ in range(steps):
            there = self._line_search(here, inverse.step(here.gradient))
            if there is None:
                return
            inverse.update(there.w - here.w, there.gradient - here.gradient)
            gain, here = here.value - there.value, there
            yield here
            if self._is_rough and gain < _STAGE_TOLERANCE * (self.start.value - here.value):
                return

    def solved(self, steps: int) -> Memory:
        """Return the memory after at most `steps` steps, with the task's new correction."""
        (end,) = deque(chain([self.start], self.path(steps)), maxlen=1)
        coordinates, number = self.coordinates, self._number
        memory = replace(self._memory, point=coordinates.stored(end.w))
        if number is None:
            return memory
        own = memory.tasks[number]
        replayed = ReplayedLoss(sorted(own.blocks.items()), coordinates)
        loss, gradient = replayed(end.w)
        correction = Correction(
            anchor=memory.point,
            known=coordinates.seen,
            loss=end.own_loss - loss,
            gradient=coordinates.stored_gradient(end.own_gradient - gradient),
            damping=0.0 if own.correction is None else self._new_damping(own.correction, replayed),
        )
        return memory.with_task(number, replace(own, correction=correction))

    def _new_damping(self, old: Correction, replayed: ReplayedLoss) -> float:
        """Return the damping that would have kept the task's stand-in from being too hopeful.

        While the task was away, the others moved the weights by what its draws and its correction
        told them. If its true loss has risen by more than those said, they went too far, and
        without damping the tasks can throw each other off for ever. Otherwise the damping fades.
        """
        assert self._task is not None
        coordinates, start = self.coordinates, self.start
        move = start.w - coordinates.centred(old.anchor)
        move[~old.known[coordinates.seen]] = 0.0
        size = coordinates.size(move)
        if not size > 0:
            return old.damping
        foreseen = old.loss + np.vdot(coordinates.centred_gradient(old.gradient), move)
        error = start.own_loss - replayed(start.w)[0] - foreseen
        needed = error / size if error > _HARMLESS_ERROR * self._task.mass else 0.0
        return float(min(self._task.mass, max(old.damping / 4, needed)))

    def _expand_about_origin(self) -> tuple[float, Floats, float]:
        """Return the value, gradient and damping of the penalty and the others' corrections."""
        coordinates, origin = self.coordinates, self._origin
        value, slope, damping = 0.0, np.zeros_like(origin), 0.0
        for number, task in enumerate(self._memory.tasks):
            if number == self._number or (correction := task.correction) is None:
                continue
            move = origin - coordinates.centred(correction.anchor)
            gradient = coordinates.centred_gradient(correction.gradient)
            pull = correction.damping * (move @ coordinates.metric) if correction.damping else 0.0
            value += correction.loss + float(np.vdot(move, gradient + pull / 2))
            slope += gradient + pull
            damping += correction.damping
        # Adding one vector to every class changes no loss, so nothing may pull that way.
        slope -= slope.mean(axis=0)
        decay = self._penalty * origin
        return value + float(np.vdot(origin, decay)) / 2, slope + decay, damping

    def _at(self, w: Floats) -> Point:
        move = w - self._origin
        with np.errstate(over="ignore", invalid="ignore"):
            own_loss, own_gradient = 0.0, np.zeros_like(w)
            if self._task is not None:
                own_loss, own_gradient = task_loss(self._task, self.coordinates, w)
            loss, gradient = self._replayed(w)
            bend = self._penalty * move
            if self._damping:
                bend += self._damping * (move @ self.coordinates.metric)
            value = own_loss + loss + self._constant + float(np.vdot(move, self._slope + bend / 2))
            gradient += own_gradient + self._slope + bend
        return Point(w, value, gradient, own_loss, own_gradient)

    def _line_search(self, here: Point, step: Floats) -> Point | None:
        """Quarter the step until it meets Armijo's rule, or give up if it promises too little.

        No loss is negative. Where the sum is, a correction's linear term has run far past the
        place where it was true, and nothing else may stop it if the classes are separable.
        """
        promise = -float(np.vdot(here.gradient, step))
        while np.inf > promise > _LEAST_GAIN * self.coordinates.mass:
            there = self._at(here.w + step)
            if 0 <= there.value <= here.value - _ARMIJO * promise:
                return there
            step, promise = step / 4, promise / 4
        return None
