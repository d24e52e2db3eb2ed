"""Which kernel a run takes, and what the kernels that fuse a stage's steps have in common."""

from collections.abc import Sequence

import numpy as np

from seqgd.engine.kernels.layout import LABEL, WEIGHT, padded, read_only
from seqgd.engine.objectives.base import FusedStage
from seqgd.engine.objectives.local import LocalObjective
from seqgd.engine.plan import Plan
from seqgd.utils.arrays import Floats
from seqgd.utils.blocks import products

_PACKED_TASK = 1 << 17
"""Up to this many entries in a task, Python's cost for a step shows beside the arithmetic."""
_PACKED_TOTAL = 1 << 20
"""Up to this many entries in all tasks, a second copy of them goes unnoticed."""
_STAGE_IN_PYTHON = 3 << 17
"""This many multiplications take as long as the Python around one stage."""
_WIDE = 1 << 14
"""From this many columns on, weights that are read at random miss the cache."""
_MAX_COLUMN_ROWS = 1 << 16
"""Up to this many rows, margins that are read at random stay in the cache."""
_CALL_WORK = 1 << 27
"""A compiled call makes at most this many multiplications, since Ctrl-C has to wait for it."""

_COVERED = (
    *("classes", "loss", "weights", "l2", "correct_drift", "proximal"),
    *("schedule", "steps", "order", "adaptive"),
)
"""Every kernel carries these variations of a plan."""
_PACKED_SOLVERS = ("gd", "momentum", "adam", "normalized")


def choose_kernel(plan: Plan, dense: bool) -> str:
    """Choose by shapes and settings alone, never by the horizon, the recording or the machine."""
    outputs, columns = plan.shape
    shapes = [(rows, columns) for rows in plan.rows]
    compiled = plan.loss_function.kernel_code is not None and plan.solver in _PACKED_SOLVERS
    if not compiled or plan.uncovered((*_COVERED, "solver", "batch_size")):
        return "general"
    if plan.uncovered(_COVERED):
        return "packed" if dense and _can_pack(shapes) else "general"
    if dense:
        return dense_kernel(shapes, min(plan.steps), outputs)
    # Scaling has already spent the one copy that sparse rows may cost.
    wide = columns >= max(*plan.rows, _WIDE) and max(plan.rows) <= _MAX_COLUMN_ROWS
    return "columns" if wide and plan.scaling.kind == "none" else "general"


def dense_kernel(shapes: Sequence[tuple[int, int]], steps: int, outputs: int = 1) -> str:
    """Name the fastest of the packed, gram and general kernels for dense tasks of these shapes."""
    rows, columns = max(shapes)
    saved = outputs * padded(rows) * (steps * (2 * columns - rows) - 4 * columns)
    if _can_pack(shapes):
        return "gram" if rows <= columns and saved >= _STAGE_IN_PYTHON else "packed"
    small = sum(r * c for r, c in shapes) <= _PACKED_TOTAL
    # The Gram matrix of a large task stays within a quarter of its size, even in float32.
    return "gram" if steps >= 3 and rows * (1 if small else 8) <= columns else "general"


def _can_pack(shapes: Sequence[tuple[int, int]]) -> bool:
    entries = [padded(rows) * columns for rows, columns in shapes]
    return max(entries) <= _PACKED_TASK and sum(entries) <= _PACKED_TOTAL


def steps_in_a_call(multiplications: int) -> int:
    """Return how many steps, each of this many `multiplications`, one compiled call may take."""
    return max(1, _CALL_WORK // (multiplications + 128))


def pieces(steps: int, multiplications: int) -> list[int]:
    """Cut `steps` into calls short enough to interrupt. The cuts depend on the shape alone."""
    most = steps_in_a_call(multiplications)
    return [min(most, steps - done) for done in range(0, steps, most)]


class TaskStage(FusedStage):
    """A task as the fused kernels take it. Layouts are built when first used, and never change."""

    def __init__(self, task: LocalObjective, loss: int) -> None:
        self.X, self.rows, self.intercept = task.X, task.rows, task.intercept
        self.outputs, self.loss = task.outputs, loss
        self.classes = None if task.outputs == 1 else task.outputs
        self.targets, self.row_weights = task.targets, task.row_weights

    def scores(self, w: Floats) -> Floats:
        return products(self.X, w)

    def labels(self, width: int) -> Floats:
        """Return the labels and weights for `to_slopes`, padded to `width` with weights of zero."""
        labels = np.zeros((2, width))
        labels[LABEL, : self.rows] = 2 * self.targets - 1 if self.outputs == 1 else self.targets
        labels[WEIGHT, : self.rows] = 1.0 if self.row_weights is None else self.row_weights
        return read_only(labels)
