"""The compiled losses, and their slopes by the scores: every gradient is ∇L = Σ slope_i x_iᵀ.

With two classes and margins u = y x·w, a row's pull is p = −ℓ'(u), and its slope is −y p. With
several, its slopes are softmax(W x) − e_y. Either is multiplied by the row's weight.

A new loss needs a code, and a branch in `_pull_or_odds` and in `value`. An unknown code gives NaN.
"""

import math

from seqgd.engine.kernels.jit import inlined
from seqgd.engine.kernels.layout import LABEL, LANES, WEIGHT
from seqgd.engine.kernels.vectors import (
    Vector,
    load,
    low_bits_as_exponent,
    store,
    where,
    zeros,
)
from seqgd.utils.arrays import Floats

LOGISTIC, EXPONENTIAL = 0, 1
"""These numbers are the `kernel_code` of each loss."""

SERIES = tuple(1 / math.factorial(n) for n in range(14))
"""These are the coefficients of the power series of e^x."""
_LN2_HIGH, _LN2_LOW, _PER_LN2 = 0.6931471803691238, 1.9082149292705877e-10, 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023


@inlined
def exp(x: Vector) -> Vector:
    """Return e^x of a float or a vector, within two units in the last place.

    It has no call and no branch. Write x = k ln 2 + r, with |r| ≤ ln(2)/2. Adding `_ROUNDER` leaves
    k + 1023 in the low bits, which shift into the exponent of 2^k. The series for e^r is grouped
    so that few of its operations wait for each other.
    """
    _, _, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13 = SERIES
    rounded = x * _PER_LN2 + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (c2 + c3 * r) + r2 * (c4 + c5 * r)
    middle = (c6 + c7 * r) + r2 * (c8 + c9 * r)
    high = (c10 + c11 * r) + r2 * (c12 + c13 * r)
    series = (1.0 + r) + r2 * ((low + r4 * middle) + (r4 * r4) * high)
    power = series * low_bits_as_exponent(rounded)
    return where(x > 709.0, math.inf, where(x < -708.0, 0.0, power))


@inlined
def _pull_or_odds(margin: Vector, loss: int) -> Vector:
    """Return −ℓ'(margin), or for the logistic loss the odds e^margin, which `_to_pull` finishes."""
    if loss == LOGISTIC or loss == EXPONENTIAL:  # noqa: SIM109 (`in` is slow to compile)
        return exp((1.0 if loss == LOGISTIC else -1.0) * margin)
    return math.nan * margin


@inlined
def _to_pull(pull_or_odds: Vector, loss: int) -> Vector:
    return 1.0 / (1.0 + pull_or_odds) if loss == LOGISTIC else pull_or_odds


@inlined
def pull(margin: Vector, loss: int) -> Vector:
    """Return −ℓ'(margin), of a float or a vector."""
    return _to_pull(_pull_or_odds(margin, loss), loss)


@inlined
def value(margin: float, loss: int) -> float:
    """Return ℓ(margin)."""
    if loss == LOGISTIC:
        return (0.0 if margin > 0.0 else -margin) + math.log1p(math.exp(-abs(margin)))
    if loss == EXPONENTIAL:
        return math.exp(-margin)
    return math.nan


@inlined
def rise(margin: float, move: float, now: float, loss: int) -> float:
    """Return ℓ(margin) − ℓ(margin − move), given the first of these as `now`.

    For a small move d, ℓ(u − d) − ℓ(u) is log1p(σ(−u) expm1(d)) if logistic, where σ(−u) is
    1 − e^−ℓ(u), and ℓ(u) expm1(d) if exponential. So two close losses are never subtracted.
    """
    if loss == LOGISTIC and abs(move) <= 1.0:
        return -math.log1p(-math.expm1(-now) * math.expm1(move))
    if loss == EXPONENTIAL and abs(move) <= 1.0:
        return -now * math.expm1(move)
    return now - value(margin - move, loss)


@inlined
def weighed(number: Vector, weight: Vector) -> Vector:
    """Multiply `number` by `weight`, where a weight of zero cancels even an infinite number."""
    return where(weight > 0.0, number * weight, 0.0)


@inlined
def to_slopes(scores: Floats, labels: Floats, loss: int, classes: int | None) -> None:
    """Replace scores by slopes. They have a row for each of the `classes`, or one if that is None.

    `labels` has a column for each row of the data, padded to whole vectors. Several short passes
    let the processor keep more rows under way than one long pass would.
    """
    width = labels.shape[1]
    if classes is not None:
        for i in range(0, width, LANES):
            _subtract_largest(scores, i)
        for c in range(classes):
            for i in range(0, width, LANES):
                store(scores, c, i, exp(load(scores, c, i)))
        for i in range(0, width, LANES):
            _softmax_slopes(scores, i, load(labels, LABEL, i), load(labels, WEIGHT, i))
        return
    for i in range(0, width, LANES):
        store(scores, 0, i, _pull_or_odds(load(labels, LABEL, i) * load(scores, 0, i), loss))
    for i in range(0, width, LANES):
        pulls = weighed(_to_pull(load(scores, 0, i), loss), load(labels, WEIGHT, i))
        store(scores, 0, i, -1.0 * load(labels, LABEL, i) * pulls)


@inlined
def _subtract_largest(scores: Floats, i: int) -> None:
    top = load(scores, 0, i)
    for c in range(len(scores)):
        top = where(load(scores, c, i) > top, load(scores, c, i), top)
    for c in range(len(scores)):
        store(scores, c, i, load(scores, c, i) - top)


@inlined
def _softmax_slopes(powers: Floats, i: int, y: Vector, weights: Vector) -> None:
    """The true class's p_y − 1 is taken as −Σ of the others, to keep its digits when it is tiny."""
    own = others = zeros()
    for c in range(len(powers)):
        power, is_own = load(powers, c, i), y == float(c)
        own, others = where(is_own, power, own), others + where(is_own, 0.0, power)
    share = weights / (own + others)
    for c in range(len(powers)):
        store(powers, c, i, share * where(y == float(c), -1.0 * others, load(powers, c, i)))
