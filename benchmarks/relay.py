"""How a study's visits and merges grow with its sites, beside the size of the files they read."""

import shutil
import tempfile
import time
import tracemalloc
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import duration, table
from seqgd import relay
from seqgd.relay.file import RelayFile
from seqgd.relay.visits import visited

SITES = (50, 150, 500)
ROWS = 200
COPIES = 10
"""The copies in one merge. Each holds every site's sums, so a whole round grows with sites²."""
FORMULAS = [
    "y ~ x1",
    "y ~ x1 + x2 + x3 + ward",
    "y ~ x1 + x2 + x3 + ward + x4 + x5 + x6",
    "y ~ x1 * x2 + x3 + ward + x4 + x5 + x6 + I(x3**2)",
    "y ~ x1 * x2 + rcs(x3, [-1, 0, 0.5, 1]) + ward * x4 + x5 + x6",
]


def survey_sites(count):
    """Write and survey synthetic sites, and return their names."""
    random, names = np.random.default_rng(0), [f"site{number}" for number in range(count)]
    for name in names:
        X = random.normal(random.normal(0, 0.3, 6), 1, (ROWS, 6))
        pl.DataFrame(X, [f"x{j}" for j in range(1, 7)]).with_columns(
            ward=pl.Series(random.choice(["a", "b", "c"], ROWS)),
            y=X.sum(axis=1) / 3 + random.logistic(size=ROWS) > 0,
        ).write_csv(f"{name}.csv")
        relay.survey(f"{name}.csv", f"{name}.survey", label="y", categorical="ward")
    return names


def begun_study(names):
    """Write a study in which every model has begun, since every site has visited once."""
    relay.start([f"{name}.survey" for name in names], "study.npz", formula=FORMULAS, overwrite=True)
    study = RelayFile.load(Path("study.npz"))
    for name in names:  # This preparation is not timed, so it need not write the file each time.
        _, study = visited(study, Path(f"{name}.csv"), name, {}, update=False)
    Path("study.npz").write_bytes(study.to_bytes())


def cost(step, files):
    """Return the cells of a row: what `step` reads, and its least time and its peak memory."""
    size, times = sum(Path(file).stat().st_size for file in files) / 1e6, []
    for _ in range(3):
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    seconds = min(times)
    per_megabyte = duration(seconds / size)
    return f"{size:.1f} MB", duration(seconds), per_megabyte, f"{peak:.1f} MB", f"{peak / size:.2f}"


def rows_of(names):
    begun_study(names)
    copies = [shutil.copy("study.npz", f"{name}.npz") for name in names[:COPIES]]
    for copy, name in zip(copies, names, strict=False):
        relay.visit(copy, f"{name}.csv")
    visit = [copies[0], f"{names[0]}.csv"]
    yield "visit", len(names), *cost(lambda: relay.visit(*visit), visit)
    merge = cost(lambda: relay.merge(copies, "merged.npz", overwrite=True), copies)
    yield f"merge of {COPIES} copies", len(names), *merge


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        names = survey_sites(max(SITES))
        rows = [row for count in SITES for row in rows_of(names[:count])]
    header = ["step", "sites", "files read", "time", "time per MB", "peak memory", "memory ÷ files"]
    table(header, sorted(rows, key=lambda row: row[0], reverse=True))


if __name__ == "__main__":
    main()
