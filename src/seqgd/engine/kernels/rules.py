"""How an optimiser turns a gradient g into its step's direction, and which rows make a batch."""

import math

import numpy as np

from seqgd.engine.kernels.jit import inlined, shared
from seqgd.utils.arrays import Floats, Ints

PLAIN, MOMENTUM, ADAM, NORMALIZED = range(4)

MOMENTUM_KEPT = 0.9
_ADAM_KEPT, _ADAM_SQUARE_KEPT, _ADAM_EPSILON = 0.9, 0.999, 1e-8

_GOLDEN, _MIX_1, _MIX_2 = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@shared
def to_direction(rule: int, g: Floats, moments: Floats, step: int) -> None:
    """Replace g by the rule's direction, and update its `moments`. `step` counts earlier steps."""
    if rule == MOMENTUM:
        for j in range(len(g)):
            g[j] = moments[0, j] = MOMENTUM_KEPT * moments[0, j] + g[j]
    elif rule == ADAM:
        mean_scale = 1.0 / (1.0 - math.pow(_ADAM_KEPT, step + 1.0))
        square_scale = 1.0 / (1.0 - math.pow(_ADAM_SQUARE_KEPT, step + 1.0))
        means, squares = moments[0], moments[1]
        for j in range(len(g)):
            means[j] = _ADAM_KEPT * means[j] + (1 - _ADAM_KEPT) * g[j]
            squares[j] = _ADAM_SQUARE_KEPT * squares[j] + (1 - _ADAM_SQUARE_KEPT) * g[j] * g[j]
            g[j] = mean_scale * means[j] / (math.sqrt(square_scale * squares[j]) + _ADAM_EPSILON)
    elif rule == NORMALIZED:
        size = square = 0.0  # Dividing by the size first keeps a tiny gradient's square in range.
        for j in range(len(g)):
            size += abs(g[j])
        if size != 0.0:
            for j in range(len(g)):
                g[j] /= size
            for j in range(len(g)):
                square += g[j] * g[j]
            for j in range(len(g)):
                g[j] /= math.sqrt(square)


@inlined
def _random(key: np.uint64, count: int) -> np.uint64:
    """Return output number `count` of SplitMix64 (Steele, Lea and Flood, 2014), seeded by `key`."""
    z = key + (np.uint64(count) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _MIX_1
    z = (z ^ (z >> np.uint64(27))) * _MIX_2
    return z ^ (z >> np.uint64(31))


@shared
def draw_batch(deck: Ints, size: int, seed: np.uint64, stage: int, step: int) -> int:
    """Shuffle the batch of a stage's `step` into `deck`, and return where in it the batch starts.

    `deck` has an entry for each row, and is kept from the stage's step 0 on. Batches are dealt from
    it without replacement, and it is shuffled anew once less than a batch is left.
    """
    if step == 0:
        for i in range(len(deck)):
            deck[i] = i
    key, first = _random(_random(_random(seed, 0), stage), step), step % (len(deck) // size) * size
    for i in range(first, first + size):
        other = i + np.int64(_random(key, i) % np.uint64(len(deck) - i))
        deck[i], deck[other] = deck[other], deck[i]
    return first
