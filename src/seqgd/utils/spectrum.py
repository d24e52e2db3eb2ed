"""Largest singular values to full precision, with the same bits on every run."""

import math
from collections.abc import Callable
from functools import reduce
from operator import iadd

import numpy as np

from seqgd.errors import InputError
from seqgd.utils.arrays import Floats, Matrix
from seqgd.utils.blocks import chunks, products, row_blocks, weighted_sums
from seqgd.utils.threads import map_blocks, serial_blas

_EXPLICIT_SIDE = 1024
"""Up to this many rows or columns, forming the Gram matrix is cheaper than iterating."""


def largest_eigenvalue(apply: Callable[[Floats], Floats], size: int) -> float:
    """Return the largest eigenvalue of a positive semi-definite `size` × `size` matrix.

    The matrix is given only by its product with a vector v, which is `apply(v)`.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    start = np.random.default_rng(0).standard_normal(size)
    with serial_blas():
        scale = float(np.abs(apply(start)).max())
        _require_finite(scale)
        if scale == 0 or size == 1:
            return scale / abs(float(start[0]))
        # ARPACK's tolerance turns absolute for small eigenvalues, hence the scaling. It bounds the
        # residual, and the eigenvalue's error is about the square of that.
        operator = LinearOperator((size, size), lambda v: apply(v.ravel()) / scale, dtype=float)
        top = eigsh(operator, k=1, which="LA", v0=start, tol=1e-9, rng=0)[0]
    return float(top[0]) * scale


def largest_singular_value(X: Matrix, intercept: bool, weights: Floats | None = None) -> float:
    """Return σ_max of X, with a column of ones if `intercept`, and each row times √weight."""
    rows, columns = X.shape
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        # A Gram matrix must be small beside the rows, and SciPy forms sparse ones slowly.
        side = min(_EXPLICIT_SIDE, max(200, max(X.shape) // 12)) if isinstance(X, np.ndarray) else 0
        if rows <= min(max(side, 200), columns):
            gram = row_gram(X, intercept)
            if weights is not None:
                gram *= np.sqrt(weights)
                gram *= np.sqrt(weights)[:, None]
        elif columns <= side:
            gram = _column_gram(X, intercept, weights)
        else:
            top = largest_eigenvalue(lambda v: normal(X, v, weights), columns + intercept)
            return math.sqrt(top)
        _require_finite(float(gram.max()))
        return math.sqrt(np.linalg.eigvalsh(gram)[-1])


def _column_gram(X: Matrix, intercept: bool, weights: Floats | None) -> Floats:
    def of_chunk(part: slice) -> Floats:
        rows = np.hstack([X[part], np.ones((part.stop - part.start, int(intercept)))])
        if weights is not None:
            rows *= np.sqrt(weights[part])[:, None]
        return np.asarray(rows.T @ rows)

    def of_block(block: slice) -> Floats:
        return reduce(iadd, map(of_chunk, chunks(X, block, at_least=512)))

    return reduce(iadd, map_blocks(of_block, row_blocks(X, X.shape[1], most=2)))


def normal(X: Matrix, v: Floats, weights: Floats | None = None) -> Floats:
    """Return Xᵀ diag(weights) X v. If v is one longer than a row, X gains a column of ones."""
    scores = products(X, v[None])
    if weights is not None:
        scores *= weights[:, None]
    return weighted_sums(X, scores, len(v) > X.shape[1])[0]  # type: ignore[no-any-return]


def row_gram(X: Matrix, intercept: bool) -> Floats:
    """Return X Xᵀ in float64, with one more column of ones in X if `intercept`."""
    if not isinstance(X, np.ndarray):
        return np.asarray((X @ X.T).toarray() + intercept)
    gram = np.full((len(X), len(X)), float(intercept))
    width = max(128, (1 << 17) // len(X)) if X.dtype != np.float64 else max(1, X.shape[1])
    for first in range(0, X.shape[1], width):
        part = X[:, first : first + width].astype(np.float64, copy=False)
        gram += part @ part.T
    return gram


def _require_finite(value: float) -> None:
    if not np.isfinite(value):
        raise InputError("The features are so large that their squares overflow. Scale them down.")
