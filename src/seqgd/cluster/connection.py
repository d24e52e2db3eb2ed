"""The connection to a Dask cluster. No other module touches Dask.

Every call is pinned to one worker. Left to itself, Dask would copy rows to whichever worker is
idle. The price is that callers must give a lost worker's work to another themselves.
"""

from __future__ import annotations

import math
import sys
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from seqgd import __version__
from seqgd.cluster.calls import answer, keep
from seqgd.errors import InputError, RunError, SeqgdWarning

Answer = futures.Future[Any]

POLL_SECONDS = 0.25
MAX_LOSSES = 3
"""Work that was on this many workers as they died is taken to be the cause."""
_CONNECT_SECONDS = 4
_RESTART_SECONDS = 20
"""A cluster that has lost all its workers is given this long to bring one back."""


class Connection:
    """A connection to a `scheduler`: an address, a Dask cluster, or a `Client` to be left open."""

    def __init__(self, scheduler: Any) -> None:
        self._client, own = _connect(scheduler)
        self._address = self._client.scheduler.address
        self.close = weakref.finalize(self, self._client.close if own else lambda: None)
        self._threads: dict[str, int] = {}
        self._checked = -math.inf
        self._failure: str | None = None
        self._warned: set[str] = set()
        self._matched: set[str] = set()
        self.paused: set[str] = set()
        """Dask holds these workers back for lack of memory. They start no call and take no data."""
        self.stalled: set[str] = set()
        """These workers are paused, and are not finishing a call either."""
        try:
            if not self._await_workers(_CONNECT_SECONDS):
                raise InputError(
                    f"The Dask scheduler at {self._address} has no workers. Start some with "
                    f"`dask worker {self._address}`, or wait for the queued ones."
                )
        except BaseException:
            self.close()
            raise

    def workers(self) -> dict[str, int]:
        """Return each worker's number of threads, by address. There is at least one worker."""
        if self._failure is not None:
            raise RunError(self._failure)
        stale = time.monotonic() - self._checked > 4 * POLL_SECONDS
        if stale and not self._await_workers(_RESTART_SECONDS):
            raise self._failed(f"The Dask scheduler at {self._address} has lost all its workers.")
        return self._threads

    def unpaused_workers(self) -> dict[str, int]:
        """Return the workers to give new work to. If all are paused, the work waits at any one."""
        workers = self.workers()
        return {name: workers[name] for name in workers if name not in self.paused} or workers

    def keep(self, worker: str, call: bytes, *inputs: Any) -> Any:
        """Start a call whose reply stays on `worker`, for as long as the result is referred to."""
        with self._talking():
            return self._client.submit(keep, call, *inputs, workers=[worker], pure=False)

    def ask(self, worker: str, call: bytes, *inputs: Any) -> Answer:
        """Start a call whose packed reply comes back."""
        with self._talking():
            executor = self._client.get_executor(workers=[worker], pure=False)
            asked: Answer = executor.submit(answer, call, *inputs)
            return asked

    def send(self, worker: str, packed: bytes) -> Any:
        """Put an input on `worker`, and return its future, or None if the worker was lost."""
        with self._talking():
            try:
                return self._client.scatter([packed], workers=[worker], hash=False, timeout=1)[0]
            except (OSError, KeyError):
                self._checked = -math.inf
                return None

    def wait(self, pending: Mapping[Answer, str]) -> list[Answer]:
        """Wait a moment, and return the `pending` answers that are then done or `lost`."""
        done = futures.wait(pending, POLL_SECONDS, futures.FIRST_COMPLETED).done
        if any(map(self.lost, done)):
            self._checked = -math.inf
        alive = self.workers()
        for asked, worker in pending.items():
            if worker not in alive:
                asked.cancel()
        return [asked for asked in pending if asked.done()]

    @staticmethod
    def lost(asked: Answer) -> bool:
        """Say whether a call ended for want of its worker or its inputs."""
        from distributed import KilledWorker

        return asked.cancelled() or isinstance(
            asked.exception(), KilledWorker | futures.CancelledError
        )

    def _await_workers(self, seconds: float) -> bool:
        """Wait up to `seconds` for a worker, and say whether one came.

        There is no time limit on workers that the client's own cluster has asked a batch queue for.
        """
        deadline, demand = time.monotonic() + seconds, None
        while not self._refresh():
            cluster = self._client.cluster
            if getattr(cluster, "plan", None) or getattr(cluster, "_adaptive", None):
                if demand is None:  # An adaptive cluster grows only when it has work.
                    demand = self._client.submit(int, pure=False)
                    warnings.warn("Waiting for the cluster's workers.", SeqgdWarning, stacklevel=2)
            elif time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _refresh(self) -> bool:
        with self._talking():
            ask = self._client.scheduler.identity
            found = self._client.sync(ask, n_workers=-1, callback_timeout=_RESTART_SECONDS)
        workers = sorted(found["workers"].items())
        self._threads = {address: worker["nthreads"] for address, worker in workers}
        self._checked = time.monotonic()
        paused = {name: worker for name, worker in workers if worker.get("status") == "paused"}
        self.paused = set(paused)
        self.stalled = {
            name
            for name, worker in paused.items()
            if not worker["metrics"]["task_counts"].get("executing")
        }
        for address in sorted(self.paused - self._warned):
            self._warned.add(address)
            message = f"Dask has paused the worker {address}, which is short of memory."
            warnings.warn(f"{message} Work that needs it waits.", SeqgdWarning, stacklevel=2)
        if not self._threads.keys() <= self._matched:
            with self._talking():
                fault = self._other_python() or self._other_seqgd()
            if fault is not None:  # One that joins late ends a run, which is then saved.
                raise self._failed(fault) if self._matched else InputError(fault)
            self._matched.update(self._threads)
        return bool(workers)

    def _other_python(self) -> str | None:
        """Return a message if part of the cluster runs another version of Python.

        This is asked first, and without sending code, because another Python may crash on ours.
        """
        own, found = ".".join(map(str, sys.version_info[:2])), self._client.get_versions()
        hosts = {"the scheduler": found["scheduler"]}
        hosts |= {f"the worker {address}": each for address, each in found["workers"].items()}
        for name, host in hosts.items():
            if (other := ".".join(host["host"]["python"].split(".")[:2])) != own:
                return (
                    f"This is Python {own}, but {name} runs Python {other}. The scheduler at "
                    f"{self._address} and its workers all need the same version."
                )
        return None

    def _other_seqgd(self) -> str | None:
        """Return a message if part of the cluster lacks this version of seqgd.

        The scheduler needs it as the workers do, to open the calls that it passes on.
        """
        try:
            replies = [self._client.run_on_scheduler(version, "seqgd")]
            replies += self._client.run(version, "seqgd", on_error="return").values()
        except PackageNotFoundError as error:
            replies = [error]
        found = {reply for reply in replies if isinstance(reply, str)}
        found |= {"none" for reply in replies if isinstance(reply, PackageNotFoundError)}
        if found == {__version__}:
            return None
        return (
            f"The scheduler at {self._address} and its workers all need seqgd {__version__}, "
            f"but one has {', '.join(sorted(found - {__version__}))}. Install it there."
        )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        gone = f"The connection to the Dask scheduler at {self._address} was lost or closed."
        if self._client.status != "running":
            raise self._failed(gone)
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise self._failed(gone) from None
            raise

    def _failed(self, message: str) -> RunError:
        """Remember the failure, so that winding up a run does not wait all over again."""
        self._failure = message
        return RunError(message)


def _connect(scheduler: Any) -> tuple[Any, bool]:
    """Return a client, and whether it is ours to close."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "`scheduler` needs Dask, which is not installed. Install the extra seqgd[cluster]: "
            "in a checkout of seqgd, pip install '.[cluster]'."
        ) from None
    if isinstance(scheduler, Client):
        if scheduler.status != "running" or scheduler.asynchronous:
            raise InputError("The Dask client must be open, and not asynchronous.")
        return scheduler, False
    try:
        if not hasattr(scheduler, "scheduler_address"):
            _check_address(scheduler)
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False), True
    except OSError:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler} within {_CONNECT_SECONDS} seconds. "
            "Check `scheduler`, and that `dask scheduler` is running."
        ) from None


def _check_address(address: Any) -> None:
    """Refuse a malformed address at once, since a client would take long to give up on it.

    Raises `OSError` if the host is unknown.
    """
    from distributed.comm.addressing import parse_address, parse_host_port, resolve_address

    try:
        scheme, place = parse_address(address)
        if scheme != "inproc" and not 0 < parse_host_port(place)[1] < 2**16:
            raise ValueError("no such port")
        resolve_address(address)
    except (TypeError, ValueError):
        raise InputError(
            "`scheduler` must be an address, such as tcp://host:8786, or in Python a Dask "
            f"Client, not {address!r}."
        ) from None
    if scheme in ("tls", "wss"):
        _require_certificates(address)


def _require_certificates(address: str) -> None:
    from distributed import Security

    try:
        if Security().get_connection_args("client")["ssl_context"] is not None:
            return
        fault = "and none are configured"
    except OSError as error:
        fault = f"and those that are configured cannot be read ({error.strerror})"
    raise InputError(
        f"The scheduler {address} needs TLS certificates, {fault}. Set ca-file, client.cert and "
        "client.key under distributed.comm.tls in Dask's configuration, or in Python give a "
        "Client that has its own security."
    )
