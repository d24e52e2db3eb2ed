"""The `--scheduler` option, and its connection."""

import logging
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Annotated

import typer

from seqgd.cluster.connection import Connection

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
]


def connected(scheduler: str | None) -> AbstractContextManager[Connection | None]:
    if scheduler is None:
        return nullcontext()
    hush_dask()
    return closing(Connection(scheduler))


def hush_dask() -> None:
    """Silence Dask's tracebacks for a lost connection, which the command reports in one line."""
    logging.getLogger("distributed.client").disabled = True
