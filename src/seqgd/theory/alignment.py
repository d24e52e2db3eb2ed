"""The alignments, which measure how far different tasks' rows agree and conflict.

They are A± = (1/M) Σ_{p≠q} Σ_{i in p, j in q} max(±z_i·z_j, 0), over tasks p and q.
"""

import numpy as np

from seqgd.theory.results import MAX_PAIRED_TASKS, Alignment
from seqgd.theory.rows import SignedRows, dense, row_norms
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.threads import map_blocks

MAX_EXACT_WORK = 1.5e10
"""The work is the number of pairs of rows from different tasks, times a row's entries plus 64."""
_BLOCK = 512
_SAMPLES = 32
_SAMPLE_ROWS = 768


def measure_alignment(rows: SignedRows) -> Alignment:
    """Return the alignments. Past `MAX_EXACT_WORK` they are means of seeded, unbiased estimates."""
    sizes = np.diff(rows.starts).astype(float)
    pairs = (sizes.sum() ** 2 - sizes @ sizes) / 2
    estimated = bool(pairs * (rows.row_entries + 64) > MAX_EXACT_WORK)
    errors: list[float | None] = [None, None]
    if estimated:
        random, norms = np.random.default_rng(0), rows.each(row_norms)
        sums, totals = np.zeros(()), []
        for _ in range(_SAMPLES):
            sample = _sums(*_sample(rows, norms, random))
            sums = sums + sample / _SAMPLES
            totals.append(sample.sum(axis=(1, 2)))
        errors = (np.std(totals, axis=0, ddof=1) / np.sqrt(_SAMPLES)).tolist()
    else:
        sums = _sums(rows, np.arange(rows.count))
    paired = len(sizes) <= MAX_PAIRED_TASKS
    return Alignment(
        positive=float(sums[0].sum()),
        negative=float(sums[1].sum()),
        positive_pairs=sums[0] if paired else None,
        negative_pairs=sums[1] if paired else None,
        estimated=estimated,
        positive_error=errors[0],
        negative_error=errors[1],
    )


def _sample(
    rows: SignedRows, norms: Floats, random: np.random.Generator
) -> tuple[SignedRows, Ints]:
    """Draw rows from each task in proportion to their norms, and weight them to undo that.

    So every draw from a task has the same length, and a few huge rows cannot be missed.
    """
    draws = max(1, _SAMPLE_ROWS // len(rows.matrices))
    weights = np.zeros(rows.count)
    for start, stop in zip(rows.starts, rows.starts[1:], strict=False):
        if total := norms[start:stop].sum():
            chosen = start + random.choice(stop - start, draws, p=norms[start:stop] / total)
            np.add.at(weights, chosen, total / (draws * norms[chosen]))
    return rows.scaled(weights), np.flatnonzero(weights)


def _sums(rows: SignedRows, index: Ints) -> Floats:
    """Return each pair of tasks' part of A⁺ and A⁻ from these rows, as 2 × M × M.

    If there are too many tasks to list their pairs, it is only the totals, as 2 × 1 × 1.
    """
    tasks = len(rows.matrices)
    paired = tasks <= MAX_PAIRED_TASKS
    blocks = [index[at : at + _BLOCK] for at in range(0, len(index), _BLOCK)]

    def strip(first: int) -> tuple[Ints, Floats]:
        """Sum one block against itself and all later ones. A pair's earlier task is the row."""
        left, mine = rows.take(blocks[first]), rows.owners(blocks[first])
        present = np.unique(mine) if paired else np.zeros(1, np.int64)
        part = np.zeros((2, len(present), tasks if paired else 1))
        for other in blocks[first:]:
            theirs = rows.owners(other)
            if mine[0] == theirs[-1]:
                continue
            for side, values in enumerate(_by_sign(left, rows.take(other), mine, theirs)):
                if paired:
                    columns, cuts = np.unique(theirs, return_index=True)
                    values = np.add.reduceat(values, cuts, axis=1)
                    part[side][:, columns] += np.add.reduceat(values, mine.searchsorted(present))
                else:
                    part[side] += values.sum()
        return present, part

    sums = np.zeros((2, tasks, tasks) if paired else (2, 1, 1))
    for present, part in map_blocks(strip, range(len(blocks))):
        sums[:, present] += part
    return (sums + sums.transpose(0, 2, 1)) / tasks


def _by_sign(left: Matrix, right: Matrix, mine: Ints, theirs: Ints) -> tuple[Floats, Floats]:
    """Return max(±z_i·z_j, 0) where row i's task comes before row j's, and 0 elsewhere."""
    products = dense(left @ right.T)
    if mine[-1] >= theirs[0]:
        products *= mine[:, None] < theirs
    positive = np.maximum(products, 0.0)
    return positive, positive - products
