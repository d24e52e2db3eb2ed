"""`seqgd relay survey` and `describe`, the commands that are about what leaves a site."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seqgd import relay
from seqgd.cli.flags import with_flags
from seqgd.cli.guard import tell
from seqgd.cli.options import Json, Overwrite, split_commas, with_reading
from seqgd.cli.output import show
from seqgd.data.files.options import ReadOptions
from seqgd.relay.options import SITE_READING

SiteFile = Annotated[Path, typer.Argument(metavar="FILE", help="The rows of one site.")]
SiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The site's name.  [default: the file's stem]")
]


@with_reading(only=SITE_READING)
def survey(
    file: SiteFile,
    out: Annotated[Path, typer.Option(metavar="SURVEY", help="The file to write.")],
    site: SiteName = None,
    min_count: Annotated[
        int,
        typer.Option(
            metavar="N", help="Let neither the survey nor any visit single out fewer rows."
        ),
    ] = 1,
    positive: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABELS", help="Group the labels before any sum: these are 1, and the rest -1."
        ),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """At each site, once: write its counts, classes and moments, and none of its rows.

    Sums over a few rows are close to being those rows. Give --min-count, and read the survey with
    `seqgd relay describe` before it leaves.
    """
    from seqgd.data.labels import parse_label

    options = {name: getattr(reading, name) for name in SITE_READING}
    if positive is not None:
        options["positive"] = [parse_label(label) for label in split_commas(positive)]
    result = relay.survey(file, out, site=site, min_count=min_count, overwrite=overwrite, **options)
    show_result(result, json)


def describe(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE…", help="Surveys, or one relay file.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write description.html and table1.csv here."),
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Anywhere: say in plain words everything that a survey or a relay file holds.

    Given several surveys, it is the study's Table 1, by site and by outcome, and it names the
    columns and labels on which the sites disagree. Counts below a site's --min-count are hidden.
    """
    from seqgd.relay.description import Description

    description = Description.of(files)
    if out is not None:
        tell(f"Open {description.write(out, overwrite, with_flags)}")
    show_result(description.result(), json)


def show_result(result: Any, json: bool) -> None:
    """Print what a function of `seqgd.relay` returned, as text or as JSON."""
    from seqgd.relay.results import text_of

    show(json, result.to_dict, lambda: text_of(result))
