"""How a user's rows become the objectives that the loop trains on.

The compiled objectives are imported only when a task needs them, because Numba is slow to import.
"""

from collections.abc import Sequence
from pkgutil import resolve_name

from seqgd.data.rows import Rows
from seqgd.engine.objectives.local import LocalObjective, NumpyObjective, is_small
from seqgd.engine.objectives.small import SmallObjective
from seqgd.engine.plan import Plan

KERNELS = {
    "general": None,
    "columns": "row_space:ColumnStage",
    "gram": "row_space:GramStage",
    "packed": "packed:PackedStage",
}
"""Each stored name of a kernel gives the class that takes a whole stage at once, if it has one."""

_SOLVERS_OF_FEW_PASSES = ("newton", "gaussian-replay")
"""These solvers pass over the rows so seldom that NumPy serves them well on a small task."""


def bind_task(rows: Rows, plan: Plan, task: str | None) -> LocalObjective:
    """Scale the rows, number their classes, and give them the plan's loss, weights and kernel.

    `task` is None for held-out rows, which take no class or task weights, and no steps.
    """
    X, targets = plan.scaling.apply(rows.X), plan.classes.encode(rows)
    weights, loss, outputs = plan.row_weights(rows, task), plan.loss_function, plan.shape[0]
    if loss.kernel_code is None:
        return NumpyObjective(X, targets, plan.intercept, loss, weights)
    if plan.solver in _SOLVERS_OF_FEW_PASSES and plan.loss == "logistic" and is_small(X, outputs):
        return SmallObjective(X, targets, plan.intercept, outputs, weights)

    from seqgd.engine.objectives.compiled import BinaryObjective, SoftmaxObjective

    objective = (
        BinaryObjective(X, targets, plan.intercept, loss, weights)
        if outputs == 1
        else SoftmaxObjective(X, targets, plan.intercept, outputs, weights)
    )
    if task is not None and (stage := KERNELS[plan.kernel]) is not None:
        objective.fused = resolve_name(f"{__package__}.{stage}")(objective, loss.kernel_code)
    return objective


def bind_tasks(
    all_rows: Sequence[Rows], plan: Plan, *, held_out: bool = False
) -> Sequence[LocalObjective]:
    """Call `bind_task` for each task of a run."""
    tasks = [
        bind_task(rows, plan, None if held_out else plan.tasks[m])
        for m, rows in enumerate(all_rows)
    ]
    if plan.kernel != "packed" or tasks[0].fused is None:
        return tasks

    from seqgd.engine.objectives.packed import PackedObjectives

    return PackedObjectives(tasks)
