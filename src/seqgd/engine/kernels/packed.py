"""Whole cycles over small tasks, in one compiled call.

A task is one block: its columns, each a row of the block, and then its `labels`. Rows of weight
zero pad it to whole vectors. With two classes its rows are signed, so that every label is +1.

An argument that is None removes its branch at compile time, so a run compiles only its own loops.
"""

from typing import NamedTuple

import numpy as np

from seqgd.engine.kernels import rules, tiny
from seqgd.engine.kernels.jit import inlined, kernel
from seqgd.engine.kernels.layout import LANES, MAX_WEIGHT
from seqgd.engine.kernels.products import combine_rows, dot_rows
from seqgd.engine.kernels.slopes import to_slopes
from seqgd.engine.kernels.vectors import load, store, table_in
from seqgd.utils.arrays import Floats, Ints

START, DELTA, DECAY, SHIFT, AT, GRADIENT = STATE_ROWS = range(6)
"""These are the rows of `state`, each padded to whole vectors. The last two are scratch."""


class Optimiser(NamedTuple):
    """The further arguments of `stages` for batches, and for every rule but plain descent."""

    rule: int
    moments: Floats
    batch_size: int
    seed: np.uint64
    counts: Ints
    """These are the numbers of stages and of steps that the run has taken so far."""
    deck: Ints
    """This is scratch, with an entry for each row."""
    batch: Floats
    """This is scratch: a block of zeros with room for `batch_size` rows."""


@kernel
def stages(
    blocks: Floats,
    layout: Ints,
    columns: int,
    loss: int,
    classes: int | None,
    scores: Floats,
    state: Floats,
    step_size: float,
    proximal: float,
    steps: Ints,
    visits: Ints,
    deltas: Floats,
    position: int,
    drift: Floats,
    lengths: Floats,
    optimiser: Optimiser | None,
    tiny_plain: bool | None,
) -> int:
    """Take a stage on each task in `visits`, and return how many were done before one diverged.

    A stage on task m is `steps[m]` steps along ∇L + decay·w + shift + proximal·δ. It moves the
    `START` of `state`, and its δ goes round `deltas`, which holds a cycle, from row `position` on.
    Unless `drift` is empty it sets the shift, and the stage stores −δ / lengths[m] − shift in it.

    `layout[m]` is where the task's block starts, its width, its rows, and whether it is tiny.
    `tiny_plain` is None to leave out the loops for tiny tasks, and otherwise says whether the
    steps are free of terms and row weights. `scores` is scratch, for the widest task or for `tiny`.
    """
    size = deltas.shape[1]
    at = table_in(state, AT * state.shape[1], len(scores), columns)
    gradient = table_in(state, GRADIENT * state.shape[1], len(scores), columns)
    for done in range(len(visits)):
        task = visits[done]
        first, width, rows = layout[task, 0], layout[task, 1], layout[task, 2]
        block = table_in(blocks, first, columns + 2, width)
        for j in range(size if len(drift) else 0):
            total = 0.0
            for other in range(len(drift)):
                total += drift[other, j]
            state[SHIFT, j] = total / len(drift) - drift[task, j]
        left = steps[task]
        if tiny_plain is not None and layout[task, 3]:
            terms = tiny_plain, state[DECAY], state[SHIFT], proximal
            w, delta = state[START, :size], state[DELTA]
            tiny.steps(block, rows, w, delta, left, loss, step_size, terms, scores[0])
            left = 0
        for step in range(left):
            batch = block
            if optimiser is not None and optimiser.batch_size < rows:
                _copy_batch(block, rows, optimiser, step)
                batch = optimiser.batch
            Xt = table_in(batch, 0, columns, batch.shape[1])
            for j in range(0, size, LANES):
                store(state, AT, j, load(state, START, j) + load(state, DELTA, j))
            combine_rows(at, Xt, scores, classes)
            to_slopes(scores, table_in(batch, Xt.size, 2, Xt.shape[1]), loss, classes)
            dot_rows(scores, Xt, gradient, classes)
            for j in range(0, size, LANES):
                added = load(state, DECAY, j) * load(state, AT, j) + load(state, SHIFT, j)
                added += proximal * load(state, DELTA, j)
                store(state, GRADIENT, j, load(state, GRADIENT, j) + added)
            if optimiser is not None:
                count = optimiser.counts[1] + step
                rules.to_direction(optimiser.rule, state[GRADIENT, :size], optimiser.moments, count)
            for j in range(0, size, LANES):
                store(state, DELTA, j, load(state, DELTA, j) - step_size * load(state, GRADIENT, j))
        sound = True
        for j in range(size):
            move, state[DELTA, j] = state[DELTA, j], 0.0
            deltas[position, j] = move
            state[START, j] += move
            sound &= abs(state[START, j]) < MAX_WEIGHT
            if len(drift):
                drift[task, j] = -move / lengths[task] - state[SHIFT, j]
        if not sound:
            return done
        if optimiser is not None:
            optimiser.counts[0] += 1
            optimiser.counts[1] += steps[task]
        position = position + 1 if position + 1 < len(deltas) else 0
    return len(visits)


@inlined
def _copy_batch(block: Floats, rows: int, optimiser: Optimiser, step: int) -> None:
    """Fill `optimiser.batch` with the step's rows, weighted to stand for the whole task."""
    deck, size, batch = optimiser.deck[:rows], optimiser.batch_size, optimiser.batch
    first = rules.draw_batch(deck, size, optimiser.seed, optimiser.counts[0], step)
    for i in range(size):
        row = np.uintp(deck[first + i])
        for j in range(len(block)):
            batch[j, i] = block[j, row]
        batch[-1, i] *= rows / size
