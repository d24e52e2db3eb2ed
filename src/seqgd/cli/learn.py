"""`seqgd learn` and `seqgd unlearn`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqgd.cli.options import Files, Json, with_reading
from seqgd.cli.output import progress, show
from seqgd.data.files.options import READING, ReadOptions
from seqgd.utils.tables import TextReport, TextTable, percent
from seqgd.utils.text import counted, listed

if TYPE_CHECKING:
    from seqgd.training.learner_file import Change

ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The model file, which learn makes on first use.")
]


@with_reading()
def learn(
    context: typer.Context,
    model: ModelFile,
    files: Files,
    l2: Annotated[
        str | None,
        typer.Option(
            "--l2",
            metavar="LAMBDA",
            help="The penalty on the squared weights.  [default: 1, or the last one given]",
        ),
    ] = None,
    json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Add tasks to a classifier that keeps learning, and keeps no rows (beyond the paper).

    It trains by Gaussian replay, so a task need never come back, and may bring new classes. A task
    is named by its file, or by a task column. A known name with the same rows improves the model,
    and with other rows it replaces the task.

    The first call's reading options, columns, levels and fill means stay, so later calls need only
    the files. predict, evaluate and export take the model file.
    """
    from seqgd.training import learner_file

    given = [name for name in READING if context.params[name] not in (None, (), [])]
    options = {name: getattr(reading, name) for name in given}
    with progress("Learning") as monitor:
        change = learner_file.learn(model, files, options, l2, monitor)
    show(json, lambda: _document(change), lambda: _text(change, model))


def unlearn(
    model: ModelFile,
    tasks: Annotated[list[str], typer.Argument(metavar="TASK…", help="The tasks to remove.")],
    json: Json = False,
) -> None:
    """Remove tasks from a model file of learn, with any class that only they had.

    The model is trained again from what the other tasks have left. Nothing of the removed tasks
    stays in the file, but for the levels and fill means that the first call of learn settled.
    """
    from seqgd.training import learner_file

    with progress("Unlearning", estimate=False):
        change = learner_file.unlearn(model, tasks)
    show(json, lambda: _document(change), lambda: _text(change, model))


def _document(change: Change) -> dict[str, Any]:
    before, after = change.before, change.after
    return {
        "tasks": after.tasks,
        "classes": after.classes,
        "l2": after.plan.l2,
        "learnt": [lesson._asdict() for lesson in change.lessons],
        "new_classes": [label for label in after.classes if label not in before.classes],
        "removed_tasks": [name for name in before.tasks if name not in after.tasks],
        "removed_classes": [label for label in before.classes if label not in after.classes],
    }


def _text(change: Change, model: Path) -> TextReport:
    document, parts = _document(change), list[str | TextTable]()
    if change.lessons:
        rows = [
            [task, kind, f"{count:,}", "–" if before is None else percent(before), percent(after)]
            for task, count, kind, before, after in change.lessons
        ]
        header = ["Task", "Status", "Rows", "Accuracy before", "After"]
        parts.append(TextTable(rows, header, numbers_from=2))
    sentences = [
        f"{key.replace('_', ' ').capitalize()}: {listed(document[key])}."
        for key in ("new_classes", "removed_tasks", "removed_classes")
        if document[key]
    ]
    tasks, count = change.after.tasks, len(change.after.classes)
    classes = "1 class" if count == 1 else f"{count:,} classes"
    sentences.append(
        f"{model} now holds {counted(len(tasks), 'task')} and {classes}, "
        f"from {counted(sum(tasks.values()), 'row')}."
    )
    return TextReport([*parts, " ".join(sentences)])
