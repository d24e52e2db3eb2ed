"""Checks of the arguments of a relay's steps. The command line imports this, so it stays light."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from seqgd.data.files.options import READING
from seqgd.errors import InputError
from seqgd.settings import OPTIONS

SITE_READING = tuple(
    name for name in READING if name not in ("split_rows", "split_classes", "reference", "unknown")
)
"""The reading options that a site takes. It is one task, and `start` settles all sites' levels."""

COUNTED = "The visit was counted, and the relay file is up to date: do not repeat it."
"""The note on an exception that comes after a visit has replaced the relay file."""


def as_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with any `~` expanded, and refuse whatever is not a path."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A relay works on files, so give a path, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser may raise)


def known_options(given: dict[str, Any], known: Collection[str], step: str) -> dict[str, Any]:
    """Return the `given` keywords if `step` takes them all, and otherwise say which step does."""
    if unknown := given.keys() - known:
        name = min(unknown)
        message = f"`seqgd relay {step}` does not take `{name}`."
        if name in SITE_READING:
            message += " It is an option of `seqgd relay survey`."
        elif name in (*OPTIONS, "reference", "formula"):
            message += " It is an option of `seqgd relay start`."
        raise InputError(message)
    return given
