"""Several tasks of this process, joined into one objective."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqgd.engine.objectives.base import Measure, Objective, Sums, added
from seqgd.engine.objectives.local import LocalObjective
from seqgd.utils.arrays import Floats
from seqgd.utils.spectrum import largest_eigenvalue


class JoinedObjective(Objective):
    """The sum of several tasks' losses, each times a weight."""

    def __init__(self, parts: Sequence[tuple[LocalObjective, float]]) -> None:
        self._parts = parts
        self.rows = sum(task.rows for task, _ in parts)
        self.mass = sum(weight * task.mass for task, weight in parts)

    def gradient(self, w: Floats) -> Floats:
        return sum((weight * task.gradient(w) for task, weight in self._parts), np.zeros_like(w))

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        each = ((task.measure(w, delta), weight) for task, weight in self._parts)
        return Measure.merged(
            (k * it.loss, k * it.rise, k * it.correct, it.margin if k else math.inf)
            for it, k in each
        )

    def summed(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        each = ((function(task, *arguments), weight) for task, weight in self._parts)
        return added(tuple(weight * term for term in sums) for sums, weight in each)

    def sigma_max(self) -> float:
        def summed(v: Floats) -> Floats:
            return sum((weight * task.normal(v) for task, weight in self._parts), 0 * v)

        first = self._parts[0][0]
        return math.sqrt(max(largest_eigenvalue(summed, first.X.shape[1] + first.intercept), 0.0))
