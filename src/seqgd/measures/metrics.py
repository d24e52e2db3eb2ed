"""The continual-learning metrics of accuracy. They are keyed by task, never by position."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqgd.data.files.forking import require_polars
from seqgd.outcome import Outcome
from seqgd.utils.arrays import Floats

if TYPE_CHECKING:
    import polars as pl

METRICS = (
    "backward_transfer",
    "forward_transfer",
    "forgetting_since_last_visit",
    "forgetting_since_best",
)


@dataclass(frozen=True, eq=False)
class StageAccuracy:
    """Every task's accuracy after each measured stage: `train` and `test` are stages × tasks."""

    stages: list[int]
    train: Floats
    test: Floats

    @classmethod
    def of(cls, outcome: Outcome) -> StageAccuracy:
        """Collect the accuracies of the records at the ends of stages, and of the probes."""
        records, end, period = outcome.records, outcome.state.stage, outcome.plan.order.period
        pairs = np.stack([records["task_accuracy"], records["task_test_accuracy"]], axis=1)
        # Far counts are rounded in a record, but integrated ones are always whole cycles.
        counts = zip(records["stage"], records["cycle"], records["integrated"], strict=True)
        stages = [int(cycle) * period if far else int(stage) for stage, cycle, far in counts]
        found = {stages[row]: pairs[row] for row in reversed(range(len(records) - 1))}
        found = {stage: pair for stage, pair in found.items() if stage < end}
        found |= {**outcome.probes, end: pairs[-1]}
        table = np.array([found[stage] for stage in sorted(found)])
        return cls(sorted(found), table[:, 0], table[:, 1])

    def frame(self, outcome: Outcome) -> pl.DataFrame:
        import polars as pl

        require_polars()
        names, order = outcome.plan.tasks, outcome.plan.order
        trained = [names[order.visits(stage - 1, 1)[0]] if stage else None for stage in self.stages]
        by_stage = pl.DataFrame(
            {
                "index": range(len(self.stages)),
                "stage": [float(stage) for stage in self.stages],
                "trained": pl.Series(trained, dtype=pl.String),
            }
        )
        frame = by_stage[np.arange(len(by_stage)).repeat(len(names))].with_columns(
            task=pl.Series(names * len(by_stage)), accuracy=self.train.ravel()
        )
        if np.isnan(self.test).all():
            return frame
        return frame.with_columns(test_accuracy=pl.Series(self.test.ravel(), nan_to_null=True))


def accuracy_metrics(outcome: Outcome) -> dict[str, Any]:
    """Return the metrics, measured on the test rows if every task has some.

    A metric is NaN if a stage that it needs was not measured.

    Each mean is over the tasks for which the metric says something: the task trained last has
    had no time to be forgotten, and the one trained first none to gain from others.
    """
    table, end = StageAccuracy.of(outcome), outcome.state.stage
    tested = not np.isnan(table.test).any()
    accuracy = table.test if tested else table.train
    row = {stage: index for index, stage in enumerate(table.stages)}
    visits = outcome.plan.order.first_and_last_visits(end)

    by_task: dict[str, dict[str, float]] = {}
    for task, (first, last) in visits.items():
        start, before, learnt, left, now = (
            float(accuracy[row[stage], task]) if stage in row else math.nan
            for stage in (0, first - 1, first, last, end)
        )
        own = by_task[outcome.plan.tasks[task]] = {"accuracy": now}
        if first < end:
            own["backward_transfer"] = now - learnt
        if first > 1:
            own["forward_transfer"] = before - start
        if last < end:
            own["forgetting_since_last_visit"] = left - now
            best = accuracy[row[first] :, task].max() if first in row else math.nan
            own["forgetting_since_best"] = float(best) - now

    def mean(name: str) -> float:
        values = [own[name] for own in by_task.values() if name in own]
        return math.fsum(values) / len(values) if values else math.nan

    return {
        "measured_on": "test" if tested else "train",
        "average_accuracy": mean("accuracy"),
        **{name: mean(name) for name in METRICS},
        "by_task": {
            task: {name: own.get(name, math.nan) for name in ("accuracy", *METRICS)}
            for task, own in by_task.items()
        },
    }
