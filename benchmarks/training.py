"""`seqgd.train` against the same algorithm in NumPy, PyTorch and JAX.

Arguments choose rows, by their number from 0 or by part of their name: `1 sparse adam`.
"""

import statistics
import sys
from dataclasses import dataclass, field, replace
from functools import partial
from timeit import timeit

import numpy as np
from scipy import sparse

import seqgd
from benchmarks.peers import PEERS, Job
from benchmarks.timing import duration, race, ratio, table
from seqgd.engine.kernels.binary import quarter_scores
from seqgd.engine.kernels.layout import read_only
from seqgd.engine.kernels.rules import draw_batch
from seqgd.utils.blocks import row_blocks
from seqgd.utils.threads import map_blocks

PEER_SECONDS = 0.3
"""A peer's steps cost the same, so it runs the cycles that fill this time, or one if large."""


@dataclass(frozen=True)
class Shape:
    tasks: int
    rows: int | tuple[int, ...]
    columns: int
    steps: int
    cycles: int
    classes: int = 2
    entries: int | None = None
    """Each row has this many stored entries, if the rows are sparse."""
    options: dict = field(default_factory=dict)

    def using(self, **options):
        return replace(self, options=options)

    def __str__(self):
        rows = f"{self.rows:,}" if isinstance(self.rows, int) else self.rows
        kind = f", sparse, {self.entries} a row" if self.entries else ""
        kind += f", {self.classes} classes" if self.classes > 2 else ""
        kind += "".join(f", `{name}={value!r}`" for name, value in self.options.items())
        return f"{self.tasks} × {rows} × {self.columns:,}{kind}"


SMALL = Shape(5, 100, 30, steps=10, cycles=4_000)
WIDE = Shape(5, 100, 4_096, steps=50, cycles=40)
SPARSE = Shape(5, 20_000, 100_000, steps=10, cycles=40, entries=50)
SHAPES = [
    Shape(3, (3, 5, 9), 3, steps=10, cycles=50_000),
    SMALL,
    SMALL.using(l2=1.0),
    SMALL.using(correct_drift=True),
    SMALL.using(proximal=1.0),
    *(SMALL.using(solver=solver) for solver in ("momentum", "adam", "normalized")),
    SMALL.using(batch_size=16),
    Shape(3, 50, 4, steps=10, cycles=10_000, classes=3),
    Shape(5, 360, 64, steps=10, cycles=200, classes=10),
    WIDE,
    WIDE.using(l2=1.0),
    Shape(5, 100, 2_048, steps=50, cycles=40, classes=10),
    Shape(5, 12_000, 784, steps=5, cycles=12),
    Shape(5, 12_000, 784, steps=5, cycles=6, classes=10),
    SPARSE,
    SPARSE.using(l2=1.0),
    replace(SPARSE, classes=10, cycles=6),
]


def make_tasks(shape):
    """Draw Gaussian rows, and label them by one linear classifier."""
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((shape.columns, shape.classes))
    pairs = []
    for rows in np.broadcast_to(shape.rows, shape.tasks).tolist():
        if shape.entries:
            band = shape.columns // shape.entries  # One entry in each band keeps them distinct.
            columns = rng.integers(band, size=(rows, shape.entries), dtype=np.int32)
            columns += band * np.arange(shape.entries, dtype=np.int32)
            starts = shape.entries * np.arange(rows + 1, dtype=np.int32)
            parts = (rng.standard_normal(columns.size), columns.ravel(), starts)
            X = sparse.csr_array(parts, shape=(rows, shape.columns))
        else:
            X = rng.standard_normal((rows, shape.columns))
        y = (X @ truth).argmax(axis=1)
        pairs.append((X, 2 * y - 1 if shape.classes == 2 else y))
    return pairs


def _job(shape, pairs, eta):
    options = dict(shape.options)
    if size := options.pop("batch_size", None):  # The peers get seqgd's batches, free of charge.
        deck, batches = np.empty(shape.rows, np.int64), []
        for stage, step in np.ndindex(shape.cycles * shape.tasks, shape.steps):
            first = draw_batch(deck, size, np.uint64(0), stage, step)
            batches.append(deck[first : first + size].copy())
        options["batches"] = np.array(batches)
    if shape.classes > 2:
        tasks = [(X, np.eye(shape.classes)[y]) for X, y in pairs]
    else:
        signed = (X * y[:, None] for X, y in pairs)
        tasks = [(Z.tocsr() if shape.entries else Z,) for Z in signed]
    return Job(tasks, eta, shape.steps, **options)


def _only_reading(shape, pairs):
    """Take one dot product a row, for each step of the run, on the same threads."""
    ones = np.ones(shape.columns)

    def read_block(rows):
        quarter_scores(rows, 0, ones, np.empty(len(rows)))

    def read():
        for X in [read_only(X) for X, _ in pairs] * shape.cycles:
            for _ in range(shape.steps):
                map_blocks(read_block, [X[block] for block in row_blocks(X)])

    return read


def measure(shape):
    pairs = make_tasks(shape)
    tasks = seqgd.Tasks(pairs)

    def set_up():
        return seqgd.train(seqgd.Tasks(pairs), steps=1, cycles=1, record="last", **shape.options)

    eta = seqgd.train(tasks, steps=shape.steps, cycles=1, record="last", **shape.options).step_size
    train = partial(seqgd.train, tasks, steps=shape.steps, step_size=eta, **shape.options)
    rivals = {
        "seqgd": partial(train, cycles=shape.cycles, record="last"),
        "recorded": partial(train, cycles=shape.cycles),
    }
    large = pairs[0][0].size >= 1e6
    if large and not shape.entries and shape.classes == 2:
        rivals["reading"] = _only_reading(shape, pairs)
        rivals["reading"]()
    cycles, checked = (
        dict.fromkeys(rivals, shape.cycles),
        1 if large else max(2, shape.cycles // 100),
    )
    ours, job = train(cycles=checked, record="last").weights, _job(shape, pairs, eta)
    for name, prepare in PEERS.items():
        peer = prepare(job)
        np.testing.assert_allclose(peer(checked), ours, rtol=0, atol=1e-9 * np.abs(ours).max())
        a_cycle = PEER_SECONDS if large else timeit(partial(peer, checked), number=1) / checked
        cycles[name] = int(np.clip(PEER_SECONDS / a_cycle, 1, shape.cycles))
        rivals[name] = partial(peer, cycles[name])

    raced = race(rivals, rounds=3 if large else 5)
    times = {name: [it / cycles[name] for it in each] for name, each in raced.items()}
    return [
        shape,
        shape.steps,
        f"{shape.cycles:,}",
        duration(statistics.median(times["seqgd"]) / (shape.tasks * shape.steps)),
        *(f"{ratio(times, peer, 'seqgd'):.3g}×" for peer in PEERS),
        duration(min(timeit(set_up, number=1) for _ in range(1 if large else 3))),
        f"{ratio(times, 'recorded', 'seqgd'):.2f}×",
        f"{ratio(times, 'seqgd', 'reading'):.2f}×" if "reading" in times else "",
    ]


def main(wanted=()):
    def is_wanted(number, shape):
        return any(int(it) == number if it.isdecimal() else it in str(shape) for it in wanted)

    shapes = [it for number, it in enumerate(SHAPES) if not wanted or is_wanted(number, it)]
    header = ["tasks × rows × columns", "K", "cycles", "a step", *PEERS]
    table([*header, "set-up", "default recording", "over only reading"], map(measure, shapes))


if __name__ == "__main__":
    main(sys.argv[1:])
