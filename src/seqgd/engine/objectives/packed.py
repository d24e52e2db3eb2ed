"""Small dense tasks, copied column by column for `kernels.packed`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from seqgd.engine.kernels import packed, tiny
from seqgd.engine.kernels.layout import LANES, aligned_zeros, padded, read_only
from seqgd.engine.objectives.base import GradientTerms
from seqgd.engine.objectives.fused import TaskStage, pieces
from seqgd.engine.objectives.local import LocalObjective
from seqgd.utils.arrays import Floats, Ints

NO_DRIFT = np.empty((0, 0)), np.empty(0)


class Pack:
    """One array that holds a block for each of some tasks, laid out for `kernels.packed`."""

    def __init__(self, tasks: Sequence[TaskStage]) -> None:
        first, rows = tasks[0], [task.rows for task in tasks]
        outputs, columns = first.outputs, first.X.shape[1] + first.intercept
        # At a multiple of 128, a block's columns would evict each other from the cache.
        widths = [width if width % 128 else width + LANES for width in map(padded, rows)]
        starts = (columns + 2) * np.cumsum([0, *widths])
        blocks = aligned_zeros(1, starts[-1])
        for task, start, end in zip(tasks, starts, starts[1:], strict=False):
            _fill(blocks[0, start:end].reshape(columns + 2, -1), task)
        is_tiny = [outputs == 1 and tiny.fits(count, columns, first.loss) for count in rows]
        layout = np.column_stack([starts[:-1], widths, rows, is_tiny])
        self._tasks = read_only(blocks), layout, columns, first.loss, first.classes
        self._any_tiny = any(is_tiny)
        self._weighted = any(task.row_weights is not None for task in tasks)
        self.width = max(*widths, tiny.ROOM)
        self.step_work = outputs * columns * max(widths)

    def stages(
        self,
        w: Floats,
        step_size: float,
        steps: Ints,
        terms: GradientTerms,
        visits: Ints,
        deltas: Floats,
        position: int = 0,
        drift: tuple[Floats, Floats] = NO_DRIFT,
        optimiser: packed.Optimiser | None = None,
        begun: Floats | None = None,
    ) -> tuple[int, Floats]:
        """Call `packed.stages`, and return the number of stages done and the weights after them.

        If the first stage is already under way, `begun` is its displacement so far.
        """
        state = aligned_zeros(len(packed.STATE_ROWS), padded(w.size))
        shaped = state[:, : w.size].reshape(-1, *w.shape)
        for row, values in enumerate((w, begun, terms.decay, terms.shift)):
            if values is not None:
                shaped[row] = values
        plain = terms.absent and not (self._weighted or len(drift[0]))
        done = packed.stages(
            *self._tasks,
            aligned_zeros(len(w), self.width),
            state,
            float(step_size),
            float(terms.proximal),
            steps,
            visits,
            deltas.reshape(-1, w.size),
            position,
            *drift,
            optimiser,
            plain if self._any_tiny and optimiser is None else None,
        )
        return done, shaped[packed.START].copy()


def _fill(block: Floats, task: TaskStage) -> None:
    columns = task.X.shape[1]
    block[:columns, : task.rows] = task.X.T
    block[columns:-2, : task.rows] = 1.0
    block[-2:] = labels = task.labels(block.shape[1])
    if task.outputs == 1:
        block[:-1] *= labels[0]


class PackedStage(TaskStage):
    """A pack of one task, for a caller that takes one stage at a time."""

    @cached_property
    def _pack(self) -> Pack:
        return Pack([self])

    def descend(self, w: Floats, step_size: float, steps: int, terms: GradientTerms) -> Floats:
        delta, visit = np.zeros(w.shape), np.zeros(1, np.int64)
        for piece in pieces(steps, self._pack.step_work):
            self._pack.stages(w, step_size, np.array([piece]), terms, visit, delta, begun=delta)
        return delta


class PackedObjectives(list[LocalObjective]):
    """Tasks whose whole cycles can run without returning to Python."""

    @cached_property
    def pack(self) -> Pack:
        return Pack([task.fused for task in self if isinstance(task.fused, PackedStage)])
