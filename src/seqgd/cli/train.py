"""The commands that train a run: `seqgd run`, `resume` and `demo`."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqgd.cli.flags import with_flags
from seqgd.cli.guard import tell
from seqgd.cli.options import Files, Json, Overwrite, Test, with_reading, with_settings
from seqgd.cli.output import progress, show
from seqgd.cli.scheduler import Scheduler, connected
from seqgd.data.files.options import ReadOptions
from seqgd.errors import Interrupted, RunError
from seqgd.settings import Settings

if TYPE_CHECKING:
    from seqgd.run import Run
    from seqgd.training.trainer import Monitor

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep the run, and its report.html, here.")
]


@with_reading()
@with_settings()
def run(
    files: Files,
    out: Out = None,
    overwrite: Overwrite = False,
    test: Test = None,
    scheduler: Scheduler = None,
    json: Json = False,
    *,
    settings: Settings,
    reading: ReadOptions,
) -> None:
    """Train one classifier on tasks that keep coming back."""
    from seqgd.store.folder import require_vacant
    from seqgd.training import trainer
    from seqgd.training.inputs import open_files, open_test
    from seqgd.training.planning import check_width

    if out is not None:
        require_vacant(out, overwrite)
    if scheduler is not None:
        settings.require("cluster")

    with connected(scheduler) as connection:
        data = open_files(files, reading, connection, check_width=partial(check_width, settings))
        held_out = open_test(test, reading, data, connection)
        train = partial(trainer.start, data, settings, held_out, out, overwrite)
        _carry_out(train, out, json, estimate=not settings.fast_forward, scheduler=scheduler)


def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that --out made.")],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE…]", help="The data, if it has moved.")
    ] = None,
    cycles: Annotated[
        str | None, typer.Option(metavar="J", help="Extend the run to J cycles in all.")
    ] = None,
    test: Test = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Finish a run, or extend it. The result is that of an unbroken run."""
    from seqgd.training import resuming

    moved = resuming.Moved(files or ()), resuming.Moved(test or ())
    with connected(scheduler) as connection:
        train = partial(resuming.resume, folder, cycles, *moved, connection)
        _carry_out(train, folder, json, estimate=True, scheduler=scheduler)


def demo(out: Out = None, overwrite: Overwrite = False, json: Json = False) -> None:
    """Train three tasks of handwritten digits for 10^100 cycles."""
    from seqgd.data.examples import digits
    from seqgd.training import trainer
    from seqgd.training.source import LocalSource

    settings = Settings(intercept=True, cycles=10**100, fast_forward=True)
    train = partial(trainer.start, LocalSource(digits()), settings, None, out, overwrite)
    _carry_out(train, out, json, estimate=False)


def _carry_out(
    train: Callable[[Monitor], Run],
    out: Path | None,
    json: bool,
    *,
    estimate: bool,
    scheduler: str | None = None,
) -> None:
    """Train, and show the run however it ends."""
    try:
        with progress("Training", estimate=estimate) as monitor:
            run = train(monitor)
    except (Interrupted, RunError) as failure:
        if failure.run is not None:
            _show(failure.run, json)
        if isinstance(failure, Interrupted) and out is not None:
            where = "" if scheduler is None else f" --scheduler {scheduler}"
            command = f"seqgd resume {shlex.quote(str(out))}{where}"
            raise Interrupted(f"Continue with: {command}") from None
        if failure.run is not None and failure.run.status == "diverged":
            _report(failure.run, out)
        raise
    try:
        _show(run, json)
    finally:
        _report(run, out)


def _report(run: Run, out: Path | None) -> None:
    if out is not None:
        from seqgd.report.page import write_report
        from seqgd.run import provenance_of, results_of

        page = write_report(out, with_flags, (results_of(run), provenance_of(run)))
        tell(f"Saved in {out}. Open {page}")


def _show(run: Run, json: bool) -> None:
    from seqgd.run import results_of, summary_of

    results = results_of(run)
    show(json, results.to_dict, lambda: summary_of(run))
    if json and results.findings.skipped and run.status == "finished":
        tell(f"The analysis was skipped: {results.findings.skipped}.")
