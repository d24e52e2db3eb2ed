"""The gradient and the measures of two classes, on rows as the user gave them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.jit import allocating, inlined, kernel, reduction
from seqgd.engine.kernels.products import add_rows, multiply
from seqgd.engine.kernels.slopes import LOGISTIC, pull, rise, value, weighed
from seqgd.utils.arrays import Floats


@inlined
def _to_pulls(margins: Floats, loss: int) -> None:
    """Replace each margin by its pull. The usual loss has its own loop, which is vectorised."""
    if loss == LOGISTIC:
        for i in range(len(margins)):
            margins[i] = pull(margins[i], LOGISTIC)
    else:
        for i in range(len(margins)):
            margins[i] = pull(margins[i], loss)


@reduction
def quarter_scores(X: NDArray[Any], first: int, v: Floats, out: Floats) -> None:
    """Fill `out` with products x·v, taking a row of each quarter of X in turn, from `first` on."""
    quarter = np.uintp(len(X) // 4)
    for group in range(len(out) // 4):
        i = np.uintp(first + group)
        i1, i2, i3 = i + quarter, i + quarter + quarter, i + quarter + quarter + quarter
        s0 = s1 = s2 = s3 = 0.0
        for j in range(X.shape[1]):
            s0, s1 = s0 + X[i, j] * v[j], s1 + X[i1, j] * v[j]
            s2, s3 = s2 + X[i2, j] * v[j], s3 + X[i3, j] * v[j]
        out[4 * group], out[4 * group + 1], out[4 * group + 2], out[4 * group + 3] = s0, s1, s2, s3


@inlined
def _add_quarter_rows(X: NDArray[Any], first: int, factors: Floats, out: Floats) -> None:
    """Add the rows of `quarter_scores`, times `factors`, to `out`."""
    quarter = np.uintp(len(X) // 4)
    for group in range(len(factors) // 4):
        i, k = np.uintp(first + group), 4 * group
        i1, i2, i3 = i + quarter, i + quarter + quarter, i + quarter + quarter + quarter
        f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(X.shape[1]):
            out[j] = out[j] + f0 * X[i, j] + f1 * X[i1, j] + f2 * X[i2, j] + f3 * X[i3, j]


@inlined
def _to_margins(scores: Floats, signs: Floats, bias: float) -> None:
    for i in range(len(scores)):
        scores[i] = (scores[i] + bias) * signs[i]


@inlined
def _to_slopes(scores: Floats, signs: Floats, weights: Floats, loss: int) -> float:
    """Replace each margin by the loss's derivative by the row's score, and return their sum."""
    _to_pulls(scores, loss)
    for i in range(len(weights)):
        scores[i] = weighed(scores[i], weights[i])
    total = 0.0
    for i in range(len(scores)):
        scores[i] *= -signs[i]
        total += scores[i]
    return total


@allocating
def dense_gradient(
    X: NDArray[Any], signs: Floats, weights: Floats, w: Floats, loss: int, margins: Floats | None
) -> Floats:
    """Return ∇L from one pass over X, and store each row's margin unless `margins` is None.

    Rows are used again while they are still in the nearest cache. They come from the four quarters
    of X at once, because the processor prefetches four long streams better than four neighbouring
    rows. An entry of w beyond X's width is the intercept.
    """
    quarter, columns = len(X) // 4, X.shape[1]
    bias = float(w[columns]) if len(w) > columns else 0.0
    gradient, total = np.zeros(len(w)), 0.0
    height = max(1, min(64, 512 // max(1, columns)))
    buffer, y, room = np.empty(4 * height), np.empty(4 * height), np.empty(4 * height)
    for first in range(0, quarter, height):
        slopes = buffer[: 4 * min(height, quarter - first)]
        for k in range(len(slopes)):
            y[k] = signs[first + k // 4 + k % 4 * quarter]
        counts = room[: len(slopes) if len(weights) else 0]
        for k in range(len(counts)):
            counts[k] = weights[first + k // 4 + k % 4 * quarter]
        quarter_scores(X, first, w, slopes)
        _to_margins(slopes, y, bias)
        if margins is not None:
            for k in range(len(slopes)):
                margins[first + k // 4 + k % 4 * quarter] = slopes[k]
        total += _to_slopes(slopes, y, counts, loss)
        _add_quarter_rows(X, first, slopes, gradient)
    rest, slopes = X[4 * quarter :], buffer[: len(X) % 4]
    multiply(rest, w, slopes)
    _to_margins(slopes, signs[4 * quarter :], bias)
    if margins is not None:
        for k in range(len(slopes)):
            margins[4 * quarter + k] = slopes[k]
    total += _to_slopes(slopes, signs[4 * quarter :], weights[4 * quarter :], loss)
    add_rows(rest, slopes, gradient)
    if len(w) > columns:
        gradient[columns] = total
    return gradient


@allocating
def sparse_gradient(
    values: Floats,
    indices: NDArray[Any],
    starts: NDArray[Any],
    signs: Floats,
    weights: Floats,
    w: Floats,
    intercept: bool,
    loss: int,
    margins: Floats | None,
) -> Floats:
    """Return ∇L from one pass, and store each row's margin unless `margins` is None.

    The rows are the CSR rows that `starts` delimits. Both arrays of indices are unsigned.
    """
    bias = w[-1] if intercept else 0.0
    gradient = np.zeros(len(w))
    total = 0.0
    for i in range(len(signs)):
        score = bias
        for k in range(starts[i], starts[i + 1]):
            score += values[k] * w[indices[k]]
        if margins is not None:
            margins[i] = signs[i] * score
        factor = -signs[i] * pull(signs[i] * score, loss)
        if len(weights):
            factor = weighed(factor, weights[i])
        total += factor
        for k in range(starts[i], starts[i + 1]):
            gradient[indices[k]] += factor * values[k]
    if intercept:
        gradient[-1] = total
    return gradient


@kernel
def measure(
    scores: Floats, moves: Floats, signs: Floats, weights: Floats, loss: int
) -> tuple[float, float, float, float]:
    """Return the fields of a `Measure`. The rise is since the scores were `scores − moves`."""
    total, risen, correct, least = 0.0, 0.0, 0.0, math.inf
    for i in range(len(scores)):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0.0:
            continue
        margin, move = signs[i] * scores[i], signs[i] * moves[i]
        now = value(margin, loss)
        total += weight * now
        correct += weight if (scores[i] >= 0) == (signs[i] > 0) else 0.0
        least = margin if margin < least else least
        if move != 0.0:
            risen += weight * rise(margin, move, now, loss)
    return total, risen, correct, least


@reduction
def dense_scores(X: NDArray[Any], w: Floats, delta: Floats, scores: Floats, moves: Floats) -> None:
    """Store X w and X δ, from one pass over X. An entry beyond X's width is the intercept."""
    bias, moved_bias = (w[-1], delta[-1]) if len(w) > X.shape[1] else (0.0, 0.0)
    for i in range(len(X)):
        score = move = 0.0
        for j in range(X.shape[1]):
            score, move = score + X[i, j] * w[j], move + X[i, j] * delta[j]
        scores[i], moves[i] = score + bias, move + moved_bias


@kernel
def sparse_scores(
    values: Floats,
    indices: NDArray[Any],
    starts: NDArray[Any],
    intercept: bool,
    w: Floats,
    delta: Floats,
    scores: Floats,
    moves: Floats,
) -> None:
    """Store X w and X δ, for CSR rows in the form that `sparse_gradient` takes."""
    for i in range(len(scores)):
        score, move = (w[-1], delta[-1]) if intercept else (0.0, 0.0)
        for k in range(starts[i], starts[i + 1]):
            score += values[k] * w[indices[k]]
            move += values[k] * delta[indices[k]]
        scores[i], moves[i] = score, move
