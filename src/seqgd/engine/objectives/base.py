"""What the training loop needs of a task, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from seqgd.utils.arrays import Floats

Sums: TypeAlias = tuple[Floats, ...]


class Measure(NamedTuple):
    """A task at weights w, reached by a displacement δ. The l2 penalty is no part of it."""

    loss: float
    rise: float
    """L(w) − L(w − δ), computed without cancellation."""
    correct: float
    """The mass of the rows that are classified correctly."""
    margin: float
    """The least among rows that count: y x·w, or the true class's score less the best other's."""

    def accuracy(self, mass: float) -> float:
        """Return the share of `mass` that is correct, which is exactly 1 if every row is."""
        return 1.0 if self.margin > 0 else min(1.0, self.correct / mass)

    @classmethod
    def merged(cls, parts: Iterable[tuple[float, float, float, float]]) -> "Measure":
        """Of the rows of all the parts, added in their order."""
        losses, rises, correct, margins = zip(*parts, strict=True)
        return cls(sum(losses), sum(rises), sum(correct), min(margins))


class GradientTerms(NamedTuple):
    """What a stage from w₀ adds to the gradient: decay·w + shift + proximal·(w − w₀).

    `decay` has an entry for each column, and `shift` one for each weight.
    """

    decay: Floats | None = None
    shift: Floats | None = None
    proximal: float = 0.0

    @property
    def absent(self) -> bool:
        """Whether nothing is added, as in the paper's algorithm."""
        return self.decay is None and self.shift is None and not self.proximal

    def add_to(self, gradient: Floats, at: Floats, delta: Floats) -> Floats:
        """In place, where the weights are `at`, and have moved by `delta` in this stage."""
        if self.decay is not None:
            gradient += self.decay * at
        if self.shift is not None:
            gradient += self.shift
        if self.proximal:
            gradient += self.proximal * delta
        return gradient


class Objective(ABC):
    """One task's loss. Weights are outputs × columns, with the intercept's column last."""

    _at_zero: Measure | None = None
    rows: int
    mass: float
    """What the rows count for: their number, or the sum of their weights."""

    @abstractmethod
    def gradient(self, w: Floats) -> Floats:
        """∇L(w), as a new array."""

    @abstractmethod
    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        """The loss and accuracy at w, and how far the displacement `delta` has raised the loss."""

    @abstractmethod
    def sigma_max(self) -> float:
        """The largest singular value of the rows, with the intercept's column, times √weight."""

    @abstractmethod
    def summed(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """`function(piece, *arguments)`, added over the `LocalObjective`s that hold the rows.

        This is how a solver gets any other sum over the rows, such as the Hessian. The function
        may be sent to another process, so it must be at the top level of its module.
        """

    def measure_at_zero(self, shape: tuple[int, ...]) -> Measure:
        """Where most runs start. It is remembered, since a sweep's cells share their objectives."""
        if self._at_zero is None:
            self._at_zero = self.measure(np.zeros(shape))
        return self._at_zero

    def descend(self, w: Floats, step_size: float, steps: int, terms: GradientTerms) -> Floats:
        """The displacement δ of `steps` steps along ∇L and the `terms`.

        δ is summed apart from w, so it keeps its digits even when it is too small to change w.
        """
        delta = np.zeros_like(w)
        with np.errstate(over="ignore", invalid="ignore"):  # The solver reports divergence.
            for _ in range(steps):
                at = w + delta
                direction = terms.add_to(self.gradient(at), at, delta)
                direction *= step_size
                delta -= direction
        return delta


class FusedStage(ABC):
    """A faster way to `descend` on one task than a call of `gradient` for each step."""

    def carries(self, terms: GradientTerms) -> bool:
        """Whether it can take these terms."""
        return True

    @abstractmethod
    def descend(self, w: Floats, step_size: float, steps: int, terms: GradientTerms) -> Floats:
        """As `Objective.descend`."""

    @abstractmethod
    def scores(self, w: Floats) -> Floats:
        """X wᵀ with the intercept, rows × outputs."""


Objectives: TypeAlias = Sequence[Objective] | Mapping[int, Objective]
"""By the number of their task. A mapping serves where only the visited tasks are at hand."""


def added(parts: Iterable[Sums]) -> Sums:
    """Entry by entry, in the order of the parts."""
    return reduce(lambda total, part: tuple(map(np.add, total, part)), parts)
