"""The commands `seqgd relay start`, `visit`, `merge` and `status`."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from seqgd import relay
from seqgd.cli.guard import tell
from seqgd.cli.options import Json, Overwrite, with_reading, with_settings
from seqgd.cli.relay_sites import SiteFile, SiteName, describe, show_result, survey
from seqgd.data.files.options import ReadOptions
from seqgd.relay.options import COUNTED, SITE_READING
from seqgd.settings import Settings

HELP = "Fit models across sites that cannot pool their rows, by passing a file (beyond the paper)."

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The relay file.")]
Out = Annotated[Path, typer.Option(metavar="MODEL", help="The relay file to write.")]
Formulas = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'Y ~ TERMS'",
        help=(
            "A logistic regression, such as 'died ~ age * sex + site'. Give it once for each "
            "model. It implies --solver newton, --intercept and --reference first."
        ),
    ),
]


def _with_what_a_formula_implies(command: Callable[..., None]) -> Callable[..., None]:
    """Fill in the solver before the settings are checked, since --tol and --errors need it."""

    @functools.wraps(command)
    def with_implied(**arguments: Any) -> None:
        if arguments["formula"]:
            arguments |= {"solver": arguments["solver"] or "newton", "intercept": True}
        command(**arguments)

    return with_implied


@_with_what_a_formula_implies
@with_reading(only=["reference"])
@with_settings("relay")
def start(
    surveys: Annotated[
        list[Path], typer.Argument(metavar="SURVEY…", help="The survey of each site.")
    ],
    out: Out,
    formula: Formulas = None,
    overwrite: Overwrite = False,
    json: Json = False,
    *,
    settings: Settings,
    reading: ReadOptions,
) -> None:
    """Anywhere, once: make a relay file from the surveys, and fix its models and settings.

    With --formula or --solver newton, the relay reaches the pooled model in a few visits of each
    site, and says when it has. There is no --cycles or --order: the sites visit as often as they
    like, in any order.
    """
    options = vars(settings) | {"formula": formula or None, "reference": reading.reference}
    show_result(relay.start(surveys, out, overwrite=overwrite, **options), json)


@with_reading(only=SITE_READING)
def visit(
    context: typer.Context,
    model: Model,
    file: SiteFile,
    site: SiteName = None,
    update: Annotated[
        bool, typer.Option("--update", help="Accept rows that have changed at this site.")
    ] = False,
    json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """At a site, again and again: advance every model on its rows, and replace the relay file.

    The file is read as it was for the survey. Give reading options only if they have changed.
    """
    given = {name for name, value in context.params.items() if value not in (None, (), [])}
    options = {name: getattr(reading, name) for name in SITE_READING if name in given}
    result = None
    try:
        result = relay.visit(model, file, site=site, update=update, **options)
        show_result(result, json)
    except (Exception, KeyboardInterrupt) as error:
        if result is None and COUNTED not in getattr(error, "__notes__", ()):
            raise
        # A script would repeat a command that failed, and the visit would then count twice.
        cause = "Interrupted" if isinstance(error, KeyboardInterrupt) else f"Warning: {error}"
        tell(f"{cause.rstrip('.')}. {COUNTED}")
        _discard_unwritable_output()


def merge(
    copies: Annotated[
        list[Path], typer.Argument(metavar="COPY…", help="The copies that the sites have visited.")
    ],
    out: Out,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Anywhere, after each round: merge the copies that the sites visited at the same time.

    The order of the copies makes no difference, and a site may miss a round. It prints the merged
    file's status. If that has not converged, send the file to the sites for another round.
    """
    show_result(relay.merge(copies, out, overwrite=overwrite), json)


def status(model: Model, json: Json = False) -> None:
    """Anywhere: say whether the models have converged, and show their coefficients and tests."""
    show_result(relay.status(model), json)


COMMANDS = (survey, describe, start, visit, merge, status)


def _discard_unwritable_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
