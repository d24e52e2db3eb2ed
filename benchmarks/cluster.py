"""Sweeps on one core, on two, and on Dask; and the client's memory as remote data grows."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import seqgd
from benchmarks.timing import duration, race, ratio, table

_RUNS, _CYCLES, _ROUNDS = 200, 600, 3
_PART_ROWS, _COLUMNS = 25_000, 50
_CLIENT = """
import sys, seqgd
seqgd.train(seqgd.read(sys.argv[2:], scheduler=sys.argv[1] or None), steps=2, cycles=2)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


class LoopbackCluster:
    """A real `dask scheduler` and its `dask worker` processes, which listen on 127.0.0.1 only."""

    def __init__(self, folder: Path) -> None:
        self.workers: list[subprocess.Popen[bytes]] = []
        self._folder = folder
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        for _ in range(600):
            if file.exists() and file.read_text().endswith("}"):
                self.address: str = json.loads(file.read_text())["address"]
                return
            time.sleep(0.1)
        self.close()
        raise TimeoutError(f"The scheduler did not start. See {folder}/dask.log.")

    def grow_to(self, count: int) -> None:
        """Start workers in place of any that have ended, and wait for them."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        if len(self.workers) < count:
            options = (self.address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
            self.workers += [
                self._start("worker", *options) for _ in range(len(self.workers), count)
            ]
            with Client(self.address, set_as_default=False) as client:
                client.wait_for_workers(count, timeout=60)

    @staticmethod
    @contextmanager
    def paused(client: Any) -> Iterator[str]:
        """Pause one worker, as Dask does when a worker is short of memory."""
        from distributed import Status

        def become(status: Status) -> None:
            client.run(lambda dask_worker: setattr(dask_worker, "status", status), workers=[worker])
            while client.scheduler_info()["workers"][worker]["status"] != status.name:
                time.sleep(0.02)

        worker = min(client.scheduler_info()["workers"])
        become(Status.paused)
        try:
            yield worker
        finally:
            become(Status.running)

    def signal_all(self, number: int) -> None:
        for process in (*self.workers, self.scheduler):
            process.send_signal(number)

    def close(self) -> None:
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        own = {"SEQGD_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        with (self._folder / "dask.log").open("ab") as log:
            command = [sys.executable, "-m", "dask", *arguments, *private]
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | own)


@contextmanager
def loopback_cluster(workers: int) -> Iterator[LoopbackCluster]:
    with tempfile.TemporaryDirectory() as folder:
        cluster = LoopbackCluster(Path(folder))
        try:
            cluster.grow_to(workers)
            yield cluster
        finally:
            cluster.close()


def sweeps(cluster: LoopbackCluster) -> None:
    """Dask's times include connecting, and sending data."""
    tasks, tables = seqgd.datasets.digits(), []

    def sweep(runs: int = _RUNS, **where: object) -> pl.DataFrame:
        # Even idle, Dask's three processes take a share of the two cores.
        cluster.signal_all(signal.SIGCONT if "scheduler" in where else signal.SIGSTOP)
        settings = {"order": "random", "intercept": True, "cycles": _CYCLES}
        return seqgd.sweep(tasks, {"seed": range(runs)}, **settings, **where)

    places = {
        "one core": {"workers": 1},
        "two cores": {"workers": 2},
        "Dask, two workers": {"scheduler": cluster.address},
    }
    for where in places.values():
        sweep(4, **where)  # Compiles and imports.
    rivals = {name: lambda at=at: tables.append(sweep(**at)) for name, at in places.items()}
    times = race(rivals, _ROUNDS)
    cluster.signal_all(signal.SIGCONT)
    assert all(each.equals(tables[0]) for each in tables)

    print(f"A sweep of {_RUNS} runs of the digits tasks, each of {_CYCLES} random cycles.\n")
    table(["where", "time"], ([name, duration(statistics.median(times[name]))] for name in times))
    rows = [
        ["speed of two cores over one", f"{ratio(times, 'one core', 'two cores'):.2f}×", "≥ 1.7×"],
        [
            "time on Dask over two cores",
            f"{ratio(times, 'Dask, two workers', 'two cores'):.2f}×",
            "≤ 1.25×",
        ],
    ]
    table(["ratio", "measured", "target"], rows)


def client_memory(address: str) -> None:
    """Each run is a new process, which reports its own peak (on Linux)."""

    def peak(scheduler: str, folders: list[Path]) -> float:
        command = [sys.executable, "-c", _CLIENT, scheduler, *map(str, folders)]
        return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1024

    rows = []
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, name) for name in ("east", "west")]
        for parts in (2, 20):
            _write_parts(folders, parts)
            size = 8 * _PART_ROWS * _COLUMNS * parts * len(folders) / 2**20
            rows.append((size, peak(address, folders), peak("", folders)))
    print("The client's peak memory, training two folders of Parquet parts.\n")
    cells = [[f"{value:,.0f} MiB" for value in row] for row in rows]
    growth = [f"{large / small:.2f}× as much" for small, large in zip(*rows, strict=True)]
    table(["data", "with --scheduler", "without"], [*cells, growth])


def _write_parts(folders: list[Path], parts: int) -> None:
    for task, folder in enumerate(folders):
        folder.mkdir(exist_ok=True)
        for part in range(parts):
            X = np.random.default_rng([task, part]).standard_normal((_PART_ROWS, _COLUMNS))
            frame = pl.DataFrame(X).with_columns(label=X[:, 0] + X[:, 1 + task] > 0)
            frame.write_parquet(folder / f"part-{part}.parquet", compression="uncompressed")


def main() -> None:
    with loopback_cluster(2) as cluster:
        sweeps(cluster)
        client_memory(cluster.address)


if __name__ == "__main__":
    main()
