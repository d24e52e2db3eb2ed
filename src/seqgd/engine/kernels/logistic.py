"""The logistic loss of many margins at once, in loops that the compiler can vectorise.

A call of the C library's `log1p` or `expm1` would stop that, so both are summed as series here.
"""

import math

import numpy as np

from seqgd.engine.kernels.jit import inlined, kernel
from seqgd.engine.kernels.slopes import exp
from seqgd.utils.arrays import Floats

_ATANH = np.array([2 / (2 * n + 1) for n in reversed(range(17))])
"""These are the coefficients of 2 atanh(s) / s in powers of s², the highest first."""
_EXPM1 = np.array([1 / math.factorial(n + 1) for n in reversed(range(15))])
"""These are the coefficients of (e^x − 1) / x in powers of x, the highest first."""
_SMALL_MOVE = 0.5
"""Up to this change of a margin, the two losses are too close to be subtracted."""


@inlined
def _log1p(x: float) -> float:
    """Return log(1 + x), for x from −1/2 to 1, as 2 atanh(s) with s = x / (2 + x)."""
    s, series = x / (2.0 + x), 0.0
    for n in range(len(_ATANH)):
        series = series * (s * s) + _ATANH[n]
    return s * series


@inlined
def _expm1(x: float) -> float:
    """Return e^x − 1, for x from −1/2 to 1/2."""
    series = 0.0
    for n in range(len(_EXPM1)):
        series = series * x + _EXPM1[n]
    return x * series


@inlined
def _loss(margin: float) -> float:
    return (0.0 if margin > 0.0 else -margin) + _log1p(exp(-abs(margin)))


@kernel
def to_losses(margins: Floats) -> None:
    """Replace each margin u by its loss ℓ(u)."""
    for i in range(len(margins)):
        margins[i] = _loss(margins[i])


@kernel
def to_losses_and_rises(margins: Floats, moves: Floats) -> None:
    """Replace each margin u by ℓ(u), and each move d by ℓ(u) − ℓ(u − d).

    For a small move, that difference is −log1p(σ(−u) expm1(d)), in which nothing cancels.
    """
    for i in range(len(margins)):
        margin, move = margins[i], moves[i]
        now, power = _loss(margin), exp(-abs(margin))
        pull = (power if margin > 0.0 else 1.0) / (1.0 + power)
        near, far = -_log1p(pull * _expm1(move)), now - _loss(margin - move)
        margins[i], moves[i] = now, near if abs(move) <= _SMALL_MOVE else far
