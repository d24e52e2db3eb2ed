"""How memory and time grow with the data."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import seqgd
from benchmarks.timing import race, ratio, table
from benchmarks.training import Shape, make_tasks


def _peak_over_data(pairs, **options):
    """Return the peak memory of `Tasks` and `train`, data included, as a multiple of the data."""
    size = sum(X.nbytes if isinstance(X, np.ndarray) else 12 * X.nnz for X, _ in pairs)
    seqgd.train([(X[:300], y[:300]) for X, y in pairs], cycles=1, **options)  # Compiles.
    tracemalloc.start()
    seqgd.train(pairs, cycles=2, steps=3, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{1 + peak / size:.2f}×"


def _memory_rows():
    pairs = make_tasks(Shape(5, 12_000, 784, steps=0, cycles=0))
    with tempfile.TemporaryDirectory() as folder:
        for index, (X, _) in enumerate(pairs):
            np.save(Path(folder, f"{index}.npy"), X)
        inputs = {
            "float64": lambda index, X: X,
            "float32": lambda index, X: X.astype(np.float32),
            "memory-mapped": lambda index, X: np.load(Path(folder, f"{index}.npy"), mmap_mode="r"),
            "Fortran order": lambda index, X: np.asfortranarray(X),
        }
        for name, convert in inputs.items():
            given = [(convert(index, X), y) for index, (X, y) in enumerate(pairs)]
            yield name, _peak_over_data(given), _peak_over_data(given, intercept=True)
    for name, given, scale in (
        ("float64, standardised", pairs, "standard"),
        ("CSR", make_tasks(Shape(5, 20_000, 100_000, steps=0, cycles=0, entries=50)), "none"),
    ):
        yield name, *(_peak_over_data(given, scale=scale, intercept=each) for each in (False, True))


def _growth():
    options = {"steps": 5, "cycles": 4, "step_size": 1e-5, "record": "last"}
    rivals = {}
    for rows in (12_000, 120_000):
        tasks = seqgd.Tasks(make_tasks(Shape(2, rows, 784, steps=0, cycles=0)))
        rivals[rows] = lambda tasks=tasks: seqgd.train(tasks, **options)
        rivals[rows]()
    return f"{ratio(race(rivals), 120_000, 12_000):.1f}×"


def main():
    table(["input", "peak memory over the data", "with an intercept"], _memory_rows())
    table(["rows", "time"], [["2 × 120,000 × 784 over 2 × 12,000 × 784", _growth()]])


if __name__ == "__main__":
    main()
