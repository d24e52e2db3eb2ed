"""The paper's results are shown on these tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqgd.api import train
from seqgd.data.examples import digits as digit_tasks
from seqgd.data.tasks import Tasks
from seqgd.run import Run
from seqgd.theory.results import Analysis

STEPS = 10


@dataclass(frozen=True, eq=False)
class Example:
    """An example is separable tasks, with a horizon that is far enough for their limits to show."""

    name: str
    about: str
    tasks: Tasks
    cycles: int
    intercept: bool = False
    start: Sequence[float] | None = None

    @cached_property
    def run(self) -> Run:
        """This is the run in cyclic order, at the certified step size."""
        return train(
            self.tasks,
            steps=STEPS,
            cycles=self.cycles,
            step_size="theory",
            intercept=self.intercept,
            start=self.start,
            fast_forward=True,
        )

    @property
    def analysis(self) -> Analysis:
        assert self.run.analysis is not None
        return self.run.analysis

    def alone(self) -> list["Example"]:
        return [
            replace(self, name=f"{name} alone", tasks=Tasks({name: self.tasks[name]}))
            for name in self.tasks.names
        ]

    def pooled(self) -> "Example":
        X, y = zip(*(self.tasks[name] for name in self.tasks.names), strict=True)
        return replace(self, name="pooled GD", tasks=Tasks([(np.vstack(X), np.concatenate(y))]))


def crossing() -> Example:
    """These rows sum to a multiple of ŵ, so only a start other than zero shows any turning."""
    tasks = _signed(A=[[1, 1, 0], [1, -2, 1]], B=[[1, 0, 1], [1, 1, -2]])
    about = "Two small tasks that one plane separates, from a start that points away from ŵ"
    return Example("crossing", about, tasks, 10**12, start=(-1.0, -1.0, 0.0))


def opposed() -> Example:
    tasks = _signed(A=[[1, 2], [1.1, 1.8], [1.2, 1.9]], B=[[1, -2], [1.1, -1.8], [1.2, -1.9]])
    return Example("opposed", "Two opposed tasks pull against each other", tasks, 10**40)


def aligned() -> Example:
    tasks = _signed(A=[[1, 2], [1.2, 1.9], [1.1, -1.8]], B=[[1.1, 1.8], [1, -2], [1.2, -1.9]])
    return Example(
        "aligned", "Two aligned tasks hold the same rows, dealt more evenly", tasks, 10**40
    )


def digits() -> Example:
    about = "Three pairs of scikit-learn's 8 × 8 digits, with an intercept"
    return Example("digits", about, digit_tasks(), 10**100, intercept=True)


def overlap(scale: float) -> Tasks:
    """Return tasks that no line separates, with their features multiplied by `scale`."""
    return _signed(
        scale,
        A=[[2, 1], [1, 2], [1, 0.5]],
        B=[[-1, 1], [-1.5, -0.5], [-0.5, 2]],
        C=[[1, -1], [0.5, -1.5], [2, -0.5]],
    )


def _signed(scale: float = 1.0, **rows: list[list[float]]) -> Tasks:
    """Make tasks of signed rows. Training sees only y·x, so every label can be +1."""
    return Tasks({name: (scale * np.array(Z), np.ones(len(Z), int)) for name, Z in rows.items()})
