"""The accuracies after single stages, from which the continual-learning metrics are worked out."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from seqgd.engine.kernels.layout import LANES
from seqgd.engine.objectives.base import Objective, Sums
from seqgd.engine.objectives.local import LocalObjective
from seqgd.engine.plan import Plan
from seqgd.engine.solvers import solver_of
from seqgd.engine.state import State
from seqgd.utils.arrays import Floats

Probes: TypeAlias = dict[int, Floats]
"""A count of stages gives each task's accuracy then, on its training and its test rows: 2 × M."""

MAX_PROBED_TASKS = 100
"""Probing measures every task after every stage of two cycles, so its cost is quadratic."""
_FIRST_PROBED_STAGES = 12
_MAX_BATCHED_WEIGHTS = 1 << 16
"""A model with more weights than this is probed stage by stage, to save the copies."""


class Prober:
    """Takes a probe, which is the accuracy of every task, after the stages that the metrics need.

    These are the first stages, the last cycle, and those around each task's first and last visit.
    Where the order or the end is not known beforehand, every stage is probed, and those that turn
    out not to be needed are dropped. A solver that stops early makes only a few passes in a stage,
    so its probes wait and are taken in batches of `LANES` stages, in one pass.
    """

    def __init__(
        self,
        plan: Plan,
        tasks: Sequence[Objective],
        test: Mapping[str, Objective],
        stages: int,
        *,
        wanted: bool,
    ) -> None:
        order, stops_early = plan.order, solver_of(plan).stops_early
        self._plan, self._objectives = plan, [*tasks, *map(test.get, plan.tasks)]
        self._probing = wanted and max(order.period, order.tasks) <= MAX_PROBED_TASKS
        self._open_ended = self._probing and (order.adaptive or stops_early)
        self._batched = stops_early and math.prod(plan.shape) <= _MAX_BATCHED_WEIGHTS
        self._planned = [] if self._open_ended else self._stages_to_probe(stages)
        self._probes: Probes = {}
        self._waiting: dict[int, Floats] = {}
        self._most_probes = 1_000

    def next_stop(self, stage: int) -> int | None:
        """Return the first count of stages after `stage` at which a probe is due, if any."""
        if self._open_ended:
            return stage + 1
        index = bisect_right(self._planned, stage)
        return self._planned[index] if index < len(self._planned) else None

    def observe(self, state: State) -> None:
        """Probe `state`, at the end of a stage, if that is due."""
        stage = state.stage
        if self._open_ended and len(self._probes) > self._most_probes:
            self._probes = self._needed(self._probes, stage - 1)
            self._most_probes = max(self._most_probes, stage // 64)
        due = stage > 0 if self._open_ended else stage in self._planned
        if not due or stage in self._probes:
            return
        if self._batched:
            if any((other - 1) // LANES != (stage - 1) // LANES for other in self._waiting):
                self._probe_waiting()
            self._waiting[stage] = state.weights
            return
        found = [
            math.nan if task is None else task.measure(state.weights).accuracy(task.mass)
            for task in self._objectives
        ]
        self._probes[stage] = np.reshape(found, (2, -1))

    def closed_at(self, stage: int) -> Probes:
        """Return the probes that a run needs if it ends after `stage` stages."""
        self._probe_waiting()
        return self._needed(self._probes, stage)

    def restore(self, probes: Probes, stage: int) -> None:
        """Go on from `stage`, with the `probes` of the earlier part of the run."""
        self._probes, self._waiting = self._needed(probes, stage), {}

    def _probe_waiting(self) -> None:
        """Take the probes that wait.

        A stage has a fixed place in a batch of fixed size, so a checkpoint changes no rounding.
        """
        if not self._waiting:
            return
        batch = np.zeros((LANES, *self._plan.shape))
        for stage, weights in self._waiting.items():
            batch[stage % LANES] = weights
        found = np.full((LANES, len(self._objectives)), math.nan)
        for index, task in enumerate(self._objectives):
            if task is not None:
                found[:, index] = accuracies(task, batch)
        for stage in self._waiting:
            self._probes[stage] = found[stage % LANES].reshape(2, -1)
        self._waiting = {}

    def _needed(self, probes: Probes, stage: int) -> Probes:
        wanted = self._stages_to_probe(stage) if self._open_ended else self._planned
        return {s: probes[s] for s in wanted if s <= stage and s in probes}

    def _stages_to_probe(self, stages: int) -> list[int]:
        order = self._plan.order
        if not self._probing:
            return []
        probed = {*range(max(order.period, _FIRST_PROBED_STAGES) + 1)}
        probed.update(range(stages - order.period, stages + 1))
        for first, last in order.first_and_last_visits(stages).values():
            probed.update((first - 1, first, last))
        return sorted(stage for stage in probed if 0 < stage <= stages)


def accuracies(task: Objective, models: Floats) -> Floats:
    """Return the task's accuracy under each of `LANES` sets of weights, from one pass.

    It is exactly 1 where every row is right, however the sums of the rows' weights were rounded.
    """
    right, wrong = task.summed(_hits, models)
    return np.where(wrong == 0, 1.0, np.minimum(1.0, right / task.mass))


def _hits(piece: LocalObjective, models: Floats) -> Sums:
    with np.errstate(over="ignore", invalid="ignore"):
        return piece.hits(models)
