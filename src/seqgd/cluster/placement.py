"""Which worker holds each file, and how what it held is made again if it is lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqgd.cluster.calls import WarningRepeater, pack, unpack
from seqgd.cluster.connection import MAX_LOSSES, Connection
from seqgd.errors import RunError

Call = tuple[Any, ...]
"""A call is a function, and then the arguments that follow its inputs."""


@dataclass(eq=False)
class Layer:
    """One value for each file, which stays on the file's worker.

    It is made by the call `recipe(file)`, whose input is the file's value in the layer `below`.
    """

    recipe: Callable[[int], Call]
    below: Layer | None = None
    held: dict[int, tuple[str, Any]] = field(default_factory=dict)
    """This gives, for each file, the worker that holds its value and the value's Dask future."""
    lasting: bool = True

    def on(self, connection: Connection, worker: str, file: int) -> Any:
        """Return the future of `file`'s value on `worker`, and have it made there if need be."""
        home, future = self.held.get(file, (None, None))
        if home != worker:
            inputs = [] if self.below is None else [self.below.on(connection, worker, file)]
            future = connection.keep(worker, pack(self.recipe(file)), *inputs)
            if self.lasting:
                self.held[file] = worker, future
        return future

    def let_go(self) -> None:
        """From now on, a value stays only until the layer above it is made."""
        self.held.clear()
        self.lasting = False


class Placement:
    """Files of these `sizes`, spread evenly over the workers."""

    def __init__(self, connection: Connection, sizes: Sequence[int]) -> None:
        self.connection = connection
        self._sizes = sizes
        self._homes: dict[int, str] = {}
        self._workers: set[str] = set()
        self._repeat_warnings = WarningRepeater()

    def start(self, layer: Layer) -> None:
        """Have all of a layer's values made, without waiting for them."""
        for worker, files in self._shares(range(len(self._sizes))).items():
            for file in files:
                layer.on(self.connection, worker, file)

    def each(self, layer: Layer, files: Sequence[int], call: Call) -> list[Any]:
        """Make `call` on the value of each of `files`, with one message to each worker."""
        for _ in range(MAX_LOSSES):
            shares = self._shares(files)
            replies = self._attempt(layer, shares, (_on_each, call))
            if replies is not None:
                found = {
                    file: value
                    for share, values in zip(shares.values(), replies, strict=True)
                    for file, value in zip(share, values, strict=True)
                }
                return [found[file] for file in files]
        raise _overwhelmed()

    def together(self, layer: Layer, files: Sequence[int], call: Call) -> Any:
        """Make `call` on the list of the values of `files`, or return None if they lie apart."""
        for _ in range(MAX_LOSSES):
            if len(shares := self._shares(files)) > 1:
                return None
            if (replies := self._attempt(layer, shares, (_on_all, call))) is not None:
                return replies[0]
        raise _overwhelmed()

    def _attempt(self, layer: Layer, shares: dict[str, list[int]], call: Call) -> list[Any] | None:
        """Return each worker's result, or None if one of them was lost."""
        connection, packed = self.connection, pack(call)
        asked = {
            connection.ask(
                worker, packed, *(layer.on(connection, worker, file) for file in files)
            ): worker
            for worker, files in shares.items()
        }
        pending = dict(asked)
        try:
            while pending:
                for answer in connection.wait(pending):
                    del pending[answer]
        finally:
            for answer in pending:
                answer.cancel()
        if any(map(connection.lost, asked)):
            return None
        try:
            return [self._repeat_warnings(unpack(answer.result())) for answer in asked]
        except MemoryError:
            raise _overwhelmed() from None

    def _shares(self, files: Sequence[int]) -> dict[str, list[int]]:
        workers = self.connection.workers()
        if not self._homes or not self._workers <= workers.keys():
            self._settle(workers, list(self.connection.unpaused_workers()))
        shares: dict[str, list[int]] = {}
        for file in files:
            shares.setdefault(self._homes[file], []).append(file)
        return shares

    def _settle(self, living: Collection[str], workers: list[str]) -> None:
        """Give each file that has no living worker to the one of `workers` that holds least."""
        self._homes = {file: home for file, home in self._homes.items() if home in living}
        load: Counter[str] = Counter()
        for file, home in self._homes.items():
            load[home] += self._sizes[file]
        for file, size in enumerate(self._sizes):
            if file not in self._homes:
                self._homes[file] = min(workers, key=load.__getitem__)
                load[self._homes[file]] += size
        self._workers = set(self._homes.values())


def _on_each(*values_and_call: Any) -> list[Any]:
    *values, (function, *arguments) = values_and_call
    return [function(value, *arguments) for value in values]


def _on_all(*values_and_call: Any) -> Any:
    *values, (function, *arguments) = values_and_call
    return function(values, *arguments)


def _overwhelmed() -> RunError:
    return RunError(
        "The cluster's workers keep failing on this data, most likely for lack of memory. "
        "Add workers, or cut the data into smaller files."
    )
