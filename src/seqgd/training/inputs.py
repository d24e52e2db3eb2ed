"""Opens files and tasks as a `DataSource`, whose rows are here or on a cluster's workers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from seqgd.cluster.connection import Connection
from seqgd.cluster.remote import RemoteSource
from seqgd.data.encoding import Encoding
from seqgd.data.files.options import ReadOptions
from seqgd.data.held_out import encoded_as
from seqgd.data.tasks import Tasks
from seqgd.training.source import DataSource, LocalSource

TasksLike: TypeAlias = Tasks | Iterable[tuple[Any, ...]] | Mapping[Any, tuple[Any, ...]]


def open_files(
    files: Sequence[Path],
    reading: ReadOptions,
    connection: Connection | None = None,
    encoding: Encoding | None = None,
    check_width: Callable[[int], None] | None = None,
) -> DataSource:
    if connection is None:
        from seqgd.data.files.reader import read_tasks

        return LocalSource(read_tasks(files, reading, encoding, check_width))
    return RemoteSource(connection, files, reading, encoding, check_width)


def open_test(
    files: Sequence[Path] | None,
    reading: ReadOptions,
    data: DataSource,
    connection: Connection | None = None,
) -> DataSource | None:
    """Open held-out rows with the columns of `data`. They are never split by position."""
    if files is None:
        return None
    return open_files(files, replace(reading, split_rows=None), connection, data.encoding)


def as_source(tasks: TasksLike) -> DataSource:
    return remote_source(tasks) or LocalSource(tasks if isinstance(tasks, Tasks) else Tasks(tasks))


def held_out(test: Any, data: DataSource, unknown: str = "error") -> DataSource | None:
    """Return the held-out rows `test` with the columns of `data`, if there are any."""
    return None if test is None else encoded_source(test, data.encoding, unknown)


def encoded_source(tasks: Any, encoding: Encoding, unknown: str = "error") -> DataSource:
    if (remote := remote_source(tasks)) is not None:
        return remote.encoded_as(encoding, unknown)
    return LocalSource(encoded_as(tasks, encoding, unknown))


def remote_source(tasks: object) -> RemoteSource | None:
    """Return the data behind tasks that `read` left on a cluster, or None for other tasks."""
    return getattr(tasks, "_remote", None)
