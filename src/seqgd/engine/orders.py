"""An order decides which task each stage trains on."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.objectives.base import Objective
from seqgd.utils.arrays import Floats, Ints

_TIE = 1e-12
"""Mean losses that differ by less than this share are tied. At w = 0 they all are."""
SEARCH_CYCLES = 64
"""A search for a task's visit covers this many random cycles. It fails with probability e^−64."""


class _Generators(threading.local):
    """Each thread reuses one generator, since making one costs more than a short run's draws."""

    def __init__(self) -> None:
        self.philox = np.random.Philox(0)


_OF_THIS_THREAD = _Generators()
_START: Any = np.random.Philox(0).state


@dataclass(frozen=True, eq=False)
class Order:
    """An order depends only on the seed and the stage number, so a run can be cut anywhere.

    `kind` is cyclic, random, shuffled, listed (`entries` repeat, and make one cycle) or custom
    (`entries` are every stage of the run).

    The exceptions are greedy and function, which look at the weights. Their `entries` are the
    stages so far, and grow as the loop calls `choose`, so each run needs an `Order` of its own.
    """

    kind: str
    tasks: int
    seed: int = 0
    entries: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    function: Callable[[int, Floats], int] | None = None
    """A user's function takes a stage's number and weights, and gives its task. It is not saved."""

    @property
    def period(self) -> int:
        """The number of stages in a cycle."""
        return len(self.entries) if self.kind == "listed" else self.tasks

    @property
    def adaptive(self) -> bool:
        """Whether the weights decide each stage's task."""
        return self.kind in ("greedy", "function")

    @property
    def repeats(self) -> bool:
        """Whether every cycle is the same."""
        return self.kind in ("cyclic", "listed")

    def stages_in(self, cycles: int) -> int:
        """Return the number of stages in `cycles` cycles. A custom order may end sooner."""
        stages = cycles * self.period
        return min(stages, len(self.entries)) if self.kind == "custom" else stages

    def visits(self, first: int, count: int) -> Ints:
        """Return the tasks of the `count` stages from stage `first`, counting from 0."""
        if self.kind == "custom" or self.adaptive:
            return self.entries[first : first + count].copy()
        if self.kind == "random":
            return (self._draws(first, count) % np.uint64(self.tasks)).astype(np.int64)
        offset = first % self.period
        cycles = -(-(offset + count) // self.period)
        if self.kind == "shuffled":
            keys = self._draws(first - offset, cycles * self.tasks).reshape(cycles, self.tasks)
            whole = np.argsort(keys, axis=1, kind="stable")
        else:
            cycle = self.entries if self.kind == "listed" else np.arange(self.tasks)
            whole = cycle[None].repeat(cycles, axis=0)
        return whole.ravel()[offset : offset + count]

    def choose(self, stage: int, weights: Floats, objectives: Sequence[Objective]) -> Ints:
        """Settle the task of stage `stage` in an adaptive order, as `visits` then gives it."""
        if self.function is not None:
            task = self.function(stage, (weights[0] if len(weights) == 1 else weights).copy())
        else:
            means = np.array([each.measure(weights).loss / each.mass for each in objectives])
            task = int(np.argmax(means >= means.max() * (1 - _TIE)))
        # The entries are a view of a larger buffer, which doubles when it is full.
        room = vars(self).get("_room", ())
        if len(room) <= stage:
            room = vars(self)["_room"] = np.resize(self.entries, 2 * stage + 16)
        room[stage] = task
        object.__setattr__(self, "entries", room[: stage + 1])
        return self.visits(stage, 1)

    def first_and_last_visits(self, stages: int) -> dict[int, tuple[int, int]]:
        """Map each task that is trained to the count of stages after its first and last visit."""
        written_out = self.kind == "custom" or self.adaptive
        reach = stages if written_out else min(stages, SEARCH_CYCLES * self.period)
        early, first = np.unique(self.visits(0, reach), return_index=True)
        late, last = np.unique(self.visits(stages - reach, reach)[::-1], return_index=True)
        from_end = dict(zip(late.tolist(), last.tolist(), strict=True))
        return {
            task: (index + 1, stages - from_end[task])
            for task, index in zip(early.tolist(), first.tolist(), strict=True)
        }

    def _draws(self, first: int, count: int) -> NDArray[np.uint64]:
        """Return `count` random numbers, starting at place `first` of the seed's stream.

        Philox can start anywhere, since it makes four numbers from each value of a counter.
        """
        block, offset = divmod(first % 2**258, 4)  # The counter has 256 bits, and wraps round.
        generator = _OF_THIS_THREAD.philox
        counter = np.frombuffer(block.to_bytes(32, "little"), "<u8")
        generator.state = _START | {"state": {"counter": counter, "key": (self.seed, 0)}}
        return generator.random_raw(offset + count)[offset:]
