"""The gradient and the measures of several classes, on rows as the user gave them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.jit import allocating, inlined, reduction
from seqgd.engine.kernels.layout import LABEL, LANES, WEIGHT
from seqgd.engine.kernels.slopes import LOGISTIC, to_slopes, weighed
from seqgd.engine.kernels.vectors import load, store
from seqgd.utils.arrays import Floats, Ints


@inlined
def _to_slopes(
    scores: Floats, first: int, targets: Ints, weights: Floats, room: Floats, losses: Floats | None
) -> None:
    """Replace the scores (rows × classes) of up to `LANES` rows, from row `first` on, by slopes.

    `room` is scratch, (classes + 2) × `LANES`. Unless `losses` is None, it gets each row's weighted
    loss. That is the best score less the true class's, less the log of the best probability.
    """
    turned, labels = room[:-2], room[-2:]
    for i in range(len(scores)):
        labels[LABEL, i] = targets[first + i]
        labels[WEIGHT, i] = weights[first + i] if len(weights) else 1.0
        for c in range(len(turned)):
            turned[c, i] = scores[i, c]
    to_slopes(turned, labels, LOGISTIC, len(turned))
    for i in range(len(scores)):
        if losses is not None:
            best, target = _best(scores[i, : len(turned)]), targets[first + i]
            weight = labels[WEIGHT, i]
            best_less_one = turned[best, i] / weight - (0.0 if best == target else 1.0)
            loss = scores[i, best] - scores[i, target] - math.log1p(best_less_one)
            losses[first + i] = weighed(loss, weight)
        for c in range(len(turned)):
            scores[i, c] = turned[c, i]


@allocating
def scores_to_slopes(scores: Floats, targets: Ints, weights: Floats, losses: Floats | None) -> None:
    """Replace scores (rows × classes) by slopes, and fill `losses` unless it is None."""
    room = np.zeros((scores.shape[1] + 2, LANES))
    for first in range(0, len(targets), LANES):
        _to_slopes(scores[first : first + LANES], first, targets, weights, room, losses)


@reduction
def _tile_scores(tile: NDArray[Any], W: Floats, out: Floats) -> None:
    """Set out = tile Wᵀ for four rows, two classes at a time, so eight sums fill the registers."""
    for c in range(0, len(W), 2):
        a, b = np.uintp(c), np.uintp(min(c + 1, len(W) - 1))
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
        for j in range(tile.shape[1]):
            x0, x1, x2, x3, wa, wb = (
                tile[0, j],
                tile[1, j],
                tile[2, j],
                tile[3, j],
                W[a, j],
                W[b, j],
            )
            a0, a1, a2, a3 = a0 + x0 * wa, a1 + x1 * wa, a2 + x2 * wa, a3 + x3 * wa
            b0, b1, b2, b3 = b0 + x0 * wb, b1 + x1 * wb, b2 + x2 * wb, b3 + x3 * wb
        out[0, a], out[1, a], out[2, a], out[3, a] = a0, a1, a2, a3
        out[0, b], out[1, b], out[2, b], out[3, b] = b0, b1, b2, b3


@inlined
def _add_tile(tile: NDArray[Any], slopes: Floats, upper: Floats, lower: Floats) -> None:
    """Add slopesᵀ tile, for four rows, to the two halves of the gradient.

    Two classes share each load of the tile. They come from separate halves because the compiler
    cannot tell that two rows of one array never overlap, and would not vectorise.
    """
    for c in range(len(upper)):
        d = c + len(upper)
        a0, a1, a2, a3 = slopes[0, c], slopes[1, c], slopes[2, c], slopes[3, c]
        b0, b1, b2, b3 = slopes[0, d], slopes[1, d], slopes[2, d], slopes[3, d]
        for j in range(tile.shape[1]):
            x0, x1, x2, x3 = tile[0, j], tile[1, j], tile[2, j], tile[3, j]
            upper[c, j] = upper[c, j] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            lower[c, j] = lower[c, j] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3


@allocating
def dense_gradient(
    X: NDArray[Any], targets: Ints, weights: Floats, W: Floats, losses: Floats | None
) -> Floats:
    """Return ∇L from one pass over X, and store each row's weighted loss unless `losses` is None.

    A column of W beyond X's width is the intercept.
    """
    rows, columns = X.shape
    classes, half = len(W), (len(W) + 1) // 2
    biased = classes if W.shape[1] > columns else 0
    gradient, slopes = np.zeros((2 * half, W.shape[1])), np.zeros((LANES, 2 * half))
    room, last = np.zeros((classes + 2, LANES)), np.zeros((LANES, columns), X.dtype)
    for i in range(rows % LANES):
        for j in range(columns):
            last[i, j] = X[rows - rows % LANES + i, j]
    for first in range(0, rows, LANES):
        count = min(LANES, rows - first)
        tiles = X[first : first + LANES] if count == LANES else last
        for i in range(0, count, 4):
            _tile_scores(tiles[i:], W, slopes[i:])
        for c in range(biased):
            for i in range(count):
                slopes[i, c] += W[c, columns]
        _to_slopes(slopes[:count], first, targets, weights, room, losses)
        for c in range(biased):
            for i in range(count):
                gradient[c, columns] += slopes[i, c]
        for i in range(0, count, 4):
            _add_tile(tiles[i:], slopes[i:], gradient[:half], gradient[half:])
    return gradient[:classes]


@allocating
def sparse_gradient(
    values: Floats,
    indices: NDArray[Any],
    starts: NDArray[Any],
    targets: Ints,
    weights: Floats,
    Wt: Floats,
    classes: int,
    losses: Floats | None,
) -> Floats:
    """Return ∇L from one pass, and store each row's weighted loss unless `losses` is None.

    The rows are in CSR form, with unsigned indices. The gradient and `Wt` are columns × classes,
    padded to whole vectors, and their last row is the intercept's.
    """
    gradient, bias = np.zeros(Wt.shape), len(Wt) - 1
    slopes, room = np.zeros((LANES, Wt.shape[1])), np.zeros((classes + 2, LANES))
    for first in range(0, len(targets), LANES):
        count = min(LANES, len(targets) - first)
        for i in range(count):
            for c in range(0, classes, LANES):
                scores = load(Wt, bias, c)
                for k in range(starts[first + i], starts[first + i + 1]):
                    scores += values[k] * load(Wt, indices[k], c)
                store(slopes, i, c, scores)
        _to_slopes(slopes[:count], first, targets, weights, room, losses)
        for i in range(count):
            for c in range(0, classes, LANES):
                own = load(slopes, i, c)
                for k in range(starts[first + i], starts[first + i + 1]):
                    store(gradient, indices[k], c, load(gradient, indices[k], c) + values[k] * own)
                store(gradient, bias, c, load(gradient, bias, c) + own)
    return gradient


@inlined
def _best(scores: Floats) -> int:
    best = 0
    for c in range(len(scores)):
        best = c if scores[c] > scores[best] else best
    return best


@inlined
def _cross_entropy(scores: Floats, target: int) -> float:
    best = _best(scores)
    others = 0.0
    for c in range(len(scores)):
        others += 0.0 if c == best else math.exp(scores[c] - scores[best])
    return float(scores[best] - scores[target]) + math.log1p(others)


@allocating
def measure(
    scores: Floats, moves: Floats, targets: Ints, weights: Floats
) -> tuple[float, float, float, float]:
    """Return the fields of a `Measure`. The rise is since the scores were `scores − moves`.

    For small moves d, the earlier loss less this one is log1p(Σ_c p_c expm1(d_y − d_c)).
    """
    total, rise, correct, least = 0.0, 0.0, 0.0, math.inf
    earlier = np.empty(scores.shape[1])
    for i, target in enumerate(targets):
        row, move, weight = scores[i], moves[i], weights[i] if len(weights) else 1.0
        if weight == 0.0:
            continue
        value = _cross_entropy(row, target)
        total += weight * value
        correct += weight if _best(row) == target else 0.0
        largest = 0.0
        for c in range(len(row)):
            largest = max(largest, abs(move[target] - move[c]))
            earlier[c] = row[c] - move[c]
            if c != target:
                least = min(least, row[target] - row[c])
        if largest > 1.0:
            rise += weight * (value - _cross_entropy(earlier, target))
        elif largest > 0.0:
            change = 0.0
            for c in range(len(row)):
                change += math.exp(row[c] - row[target] - value) * math.expm1(
                    move[target] - move[c]
                )
            rise -= weight * math.log1p(change)
    return total, rise, correct, least
