"""What Gaussian replay remembers of its tasks, and how a state's arrays hold that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.solvers.replay.blocks import Block, axis_count
from seqgd.engine.state import NamedArrays
from seqgd.utils.arrays import Floats
from seqgd.utils.documents import require

Shapes = dict[str, tuple[int, ...]]


class Correction(NamedTuple):
    """How a task's true loss differed from the loss of its draws, where its last stage ended."""

    anchor: Floats
    """The weights at the end of that stage."""
    known: NDArray[np.bool_]
    """Whether each class had been seen by then."""
    loss: float
    gradient: Floats
    damping: float
    """The strength of a pull towards the anchor, for a correction that proved misleading."""


@dataclass(frozen=True, eq=False)
class TaskMemory:
    """All that is kept of one task. It is empty until the task's first stage."""

    blocks: Mapping[int, Block] = field(default_factory=dict)
    """The blocks, by the number of their class."""
    correction: Correction | None = None


@dataclass(frozen=True, eq=False)
class Memory:
    """The softmax weights, with a row for each class of the plan, and what each task has left."""

    point: Floats
    tasks: tuple[TaskMemory, ...]

    @property
    def seen(self) -> NDArray[np.bool_]:
        """Whether any task has shown each class."""
        seen = np.zeros(len(self.point), bool)
        seen[[label for task in self.tasks for label in task.blocks]] = True
        return seen

    def blocks(self, without: int | None = None) -> list[tuple[int, Block]]:
        """Return the blocks of all tasks, or of all but one, each after the number of its class."""
        kept = (task for number, task in enumerate(self.tasks) if number != without)
        return [pair for task in kept for pair in sorted(task.blocks.items())]

    def with_task(self, number: int, task: TaskMemory) -> Self:
        """Return the memory with one task replaced.

        If that changes the classes, every damping ends, since it was measured among the old ones.
        """
        after = replace(self, tasks=(*self.tasks[:number], task, *self.tasks[number + 1 :]))
        if np.array_equal(after.seen, self.seen):
            return after
        return replace(after, tasks=tuple(map(_undamped, after.tasks)))

    def renumbered(self, numbers: Mapping[int, int], classes: int) -> Self:
        """Return the memory for a plan with other classes, given each old class's new number.

        A class that is left out of `numbers` must have no block, and a new one starts at zero.
        """

        def moved(array: NDArray[Any]) -> NDArray[Any]:
            result = np.zeros((classes, *array.shape[1:]), array.dtype)
            result[list(numbers.values())] = array[list(numbers)]
            return result

        def of_task(task: TaskMemory) -> TaskMemory:
            blocks = {numbers[label]: block for label, block in task.blocks.items()}
            if task.correction is None:
                return TaskMemory(blocks)
            anchor, known, loss, gradient, damping = task.correction
            correction = Correction(moved(anchor), moved(known), loss, moved(gradient), damping)
            return TaskMemory(blocks, correction)

        return type(self)(moved(self.point), tuple(map(of_task, self.tasks)))

    def to_arrays(self) -> dict[str, Floats]:
        """Return the arrays of a state, whose shapes `table_shapes` and `block_shapes` give."""
        classes, columns = self.point.shape
        shapes = table_shapes(len(self.tasks), classes, columns)
        arrays = {name: np.zeros(shape) for name, shape in shapes.items()} | {"point": self.point}
        for number, task in enumerate(self.tasks):
            for label, block in task.blocks.items():
                arrays["counts"][number, label] = block.rows
                arrays["masses"][number, label] = block.mass
                arrays["seeds"][number, label] = block.seed
            if task.correction is not None:
                for name, value in zip(_CORRECTION_ARRAYS, task.correction, strict=True):
                    arrays[name][number] = np.asarray(value)
        blocks, empty = [block for _, block in self.blocks()], np.zeros((0, columns - 1))
        return arrays | {
            "means": np.vstack([empty, *(block.mean for block in blocks)]),
            "residuals": np.vstack([empty, *(block.residual for block in blocks)]),
            "axes": np.vstack([empty, *(block.axes for block in blocks)]),
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Read what `to_arrays` wrote, without copying it."""
        counts, width = arrays["counts"], arrays["means"].shape[1]
        sound = all(arrays[name].shape == it for name, it in block_shapes(counts, width).items())
        require(sound and np.array_equal(counts >= 1, arrays["masses"] > 0), "its blocks are wrong")
        blocks: list[dict[int, Block]] = [{} for _ in counts]
        first_axis = 0
        for index, (number, label) in enumerate(np.argwhere(counts).tolist()):
            rows = int(counts[number, label])
            last_axis = first_axis + axis_count(rows, width)
            blocks[number][label] = Block(
                rows=rows,
                mass=float(arrays["masses"][number, label]),
                mean=arrays["means"][index],
                axes=arrays["axes"][first_axis:last_axis],
                residual=arrays["residuals"][index],
                seed=int(arrays["seeds"][number, label]),
            )
            first_axis = last_axis
        tasks = (TaskMemory(own, _correction(arrays, number)) for number, own in enumerate(blocks))
        return cls(arrays["point"], tuple(tasks))


_CORRECTION_ARRAYS = ("anchors", "known", "loss_gaps", "gradient_gaps", "dampings")
"""The names of the arrays that hold the fields of each task's `Correction`, in their order."""


def table_shapes(tasks: int, classes: int, columns: int) -> Shapes:
    """Return the shapes of the arrays that have an entry for every task and class."""
    return {
        "point": (classes, columns),
        **dict.fromkeys(["counts", "masses", "seeds", "known"], (tasks, classes)),
        **dict.fromkeys(["anchors", "gradient_gaps"], (tasks, classes, columns)),
        **dict.fromkeys(["loss_gaps", "dampings"], (tasks,)),
    }


def block_shapes(counts: Floats, width: int) -> Shapes:
    """Return the shapes of the arrays that hold the blocks, given each one's number of rows."""
    rows = counts[counts > 0].astype(int).tolist()
    axes = sum(axis_count(count, width) for count in rows)
    return {"means": (len(rows), width), "residuals": (len(rows), width), "axes": (axes, width)}


def _correction(arrays: NamedArrays, number: int) -> Correction | None:
    anchor, known, loss, gradient, damping = (arrays[name][number] for name in _CORRECTION_ARRAYS)
    if not known.any():
        return None
    return Correction(anchor, known > 0, float(loss), gradient, float(damping))


def _undamped(task: TaskMemory) -> TaskMemory:
    if task.correction is None:
        return task
    return replace(task, correction=task.correction._replace(damping=0.0))
