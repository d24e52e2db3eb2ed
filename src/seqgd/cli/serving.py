"""What `predict`, `evaluate` and `export` share: choosing a model, and reading rows for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from seqgd.data.files.options import READING, ReadOptions
from seqgd.errors import InputError
from seqgd.utils.text import Lookup, listed, quoted

if TYPE_CHECKING:
    from seqgd.data.encoding import Encoding
    from seqgd.store.saved_model import SavedModel

ModelNumber = Annotated[
    int | None,
    typer.Option(
        "--model", metavar="N", help="Use the Nth formula of a study, from 1.  [default: the last]"
    ),
]
SiteName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The site of a relay that all the rows come from."),
]

_LAYOUT = ("delimiter", "decimal", "encoding", "header", "names")
"""These options describe one site's own file, and may well be wrong for another file."""

_Rows = TypeVar("_Rows")


def read_rows(
    read: Callable[[ReadOptions, Encoding], _Rows],
    saved: SavedModel,
    files: Sequence[Path],
    site: str | None,
    reading: ReadOptions,
    context: typer.Context,
) -> _Rows:
    """Call `read` with the model's encoding, and with the options that its relay remembers.

    The flags that were typed always win. The remembered options are those of the files' own sites,
    or else those on which all sites agree. If they do not fit, the files are read without them.
    """
    from seqgd.data.files.reader import task_names

    sites, encoding = list(saved.readings), saved.plan.encoding
    own = [Lookup(sites).find(name) for name in (task_names(files) if site is None else [site])]
    if site is not None and sites and encoding.formula is None:
        if own == [None]:
            raise InputError(f"The site {quoted(site)} is none of {listed(sites)}. Check `site`.")
        site = None  # It has only chosen the reading options.
    known = [saved.readings[sites[index]] for index in own if index is not None]
    remembered = _agreed(known if len(known) == len(own) else list(saved.readings.values()))
    typed = {name for name, value in context.params.items() if value not in (None, (), [])}
    remembered = {name: value for name, value in remembered.items() if name not in typed}
    attempts = [remembered, {key: it for key, it in remembered.items() if key not in _LAYOUT}]
    if len(known) < len(own) or context.params["site"] is not None:
        attempts.reverse()

    failures: dict[ReadOptions, InputError] = {}
    for options in dict.fromkeys(replace(reading, **attempt) for attempt in [*attempts, {}]):
        try:
            return encoding.read_at_site(partial(read, options), site, reading.unknown)
        except InputError as error:
            failures[options] = error
    first, second = (failures[replace(reading, **attempt)] for attempt in attempts)
    if str(first) == str(second):
        raise first
    layout = ", ".join(f"`{name}`" for name in _LAYOUT if name in remembered)
    how = "With" if attempts[1] is remembered else "Without"
    raise InputError(f"{first} {how} the {layout} that the relay remembers: {second}")


def _agreed(readings: Sequence[ReadOptions]) -> dict[str, Any]:
    """Return the options that all of `readings` set to the same value, other than the default."""
    default = ReadOptions()
    values = {name: {getattr(each, name) for each in readings} for name in READING}
    agreed = {name: found.pop() for name, found in values.items() if len(found) == 1}
    return {name: value for name, value in agreed.items() if value != getattr(default, name)}
