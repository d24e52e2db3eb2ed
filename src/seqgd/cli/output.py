"""Prints results on standard output, and progress on standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqgd.cli.flags import with_flags
from seqgd.cli.guard import outliving_reader, stop_if_asked
from seqgd.errors import InputError
from seqgd.utils.tables import TextReport


def show(json: bool, document: Callable[[], Any], text: Callable[[], TextReport]) -> None:
    """Print a command's result as JSON or as text. Only that one form is worked out."""
    from seqgd.utils.jsonable import dumps, jsonable

    with outliving_reader(sys.stdout):
        if json:
            print(dumps(_reworded(jsonable(document()))))
        else:
            _print(text().reworded(with_flags))


def _reworded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _reworded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_reworded, value))
    return with_flags(value) if isinstance(value, str) else value


def _print(report: TextReport) -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        report.show(Console(highlight=False))
    else:
        print(report.text())


@contextmanager
def progress(label: str, *, estimate: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the work done and the total, and draws a bar on a terminal.

    Without `estimate`, the bar only shows that work goes on.
    """
    if not sys.stderr.isatty():
        yield lambda done, total: stop_if_asked()
        return

    from rich import progress as bars
    from rich.console import Console

    columns = [bars.TextColumn(label), bars.BarColumn(), bars.TimeElapsedColumn()]
    if estimate:
        columns[2:] = [bars.TaskProgressColumn(), _time_left()]
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)

        def update(done: int, total: int) -> None:
            stop_if_asked()
            if estimate and bar.tasks[0].total is None:
                bar.reset(task, total=total, completed=done)  # Resumed work was not done just now.
            elif estimate:
                bar.update(task, completed=done)

        yield update


def _time_left() -> Any:
    from rich.progress import Task, TimeRemainingColumn
    from rich.text import Text

    class TimeLeft(TimeRemainingColumn):
        def render(self, task: Task) -> Text:
            days = (task.time_remaining or 0) / 86_400
            return (Text(f"{days:.3g} days") if days > 2 else super().render(task)) + " left"

    return TimeLeft()


def require_new(path: Path, overwrite: bool) -> None:
    """Refuse to replace a file unasked."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")
