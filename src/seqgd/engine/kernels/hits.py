"""How many rows each of several models classifies correctly, with one model in each lane."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.kernels.jit import inlined, kernel
from seqgd.engine.kernels.layout import LANES
from seqgd.engine.kernels.vectors import Vector, load, store, where, zeros
from seqgd.utils.arrays import Floats, Ints


@inlined
def _term(
    values: NDArray[Any], indices: NDArray[Any] | None, first: int, k: int, Wt: Floats, at: int
) -> Vector:
    """Return entry k of the row that begins at `first`, times its weight in each model."""
    place = np.uintp(first + k)
    return np.float64(values[place]) * load(Wt, k if indices is None else indices[place], at)


@inlined
def _scores(
    values: NDArray[Any], indices: NDArray[Any] | None, first: int, last: int, Wt: Floats, at: int
) -> Vector:
    """Return one row's score under each model, for the output whose lanes begin `at` in `Wt`."""
    s0 = load(Wt, len(Wt) - 1, at)
    s1 = s2 = s3 = zeros()  # Four sums are kept, so that no addition waits for the one before.
    whole = (last - first) // 4 * 4
    for k in range(0, whole, 4):
        s0 += _term(values, indices, first, k, Wt, at)
        s1 += _term(values, indices, first, k + 1, Wt, at)
        s2 += _term(values, indices, first, k + 2, Wt, at)
        s3 += _term(values, indices, first, k + 3, Wt, at)
    for k in range(whole, last - first):
        s0 += _term(values, indices, first, k, Wt, at)
    return (s0 + s1) + (s2 + s3)


@kernel
def count(
    values: NDArray[Any],
    indices: NDArray[Any] | None,
    starts: NDArray[Any],
    targets: Ints,
    weights: Floats,
    Wt: Floats,
    out: Floats,
) -> None:
    """Store in the two rows of `out` each model's mass of right rows, and of wrong rows.

    The rows are in CSR form, and dense rows have None for their `indices`. `Wt` has a row for each
    column and a last one for the intercept. Each row has a vector of models for each output.
    """
    right = wrong = zeros()
    for i in range(len(targets)):
        first: Any = np.intp(starts[i])
        last: Any = np.intp(starts[i + 1])
        best, predicted = _scores(values, indices, first, last, Wt, 0), zeros()
        if Wt.shape[1] == LANES:
            predicted = where(best < 0.0, 0.0, 1.0)
        for c in range(1, Wt.shape[1] // LANES):
            scores = _scores(values, indices, first, last, Wt, c * LANES)
            predicted = where(scores > best, float(c), predicted)
            best = where(scores > best, scores, best)
        weight, is_right = weights[i] if len(weights) else 1.0, predicted == float(targets[i])
        right, wrong = right + where(is_right, weight, 0.0), wrong + where(is_right, 0.0, weight)
    store(out, 0, 0, right)
    store(out, 1, 0, wrong)
