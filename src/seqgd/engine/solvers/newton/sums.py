"""Sums over a task's rows, for `Objective.summed`.

A row x is [features − centre, 1], the 1 only with an intercept, and counts by its weight.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from seqgd.engine.objectives.base import Sums, added
from seqgd.engine.objectives.local import LocalObjective
from seqgd.engine.objectives.small import cross_entropy
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.blocks import chunks, row_blocks
from seqgd.utils.threads import map_blocks, serial_blas

_PRODUCT_ROWS = 2048
"""The fewest rows in one product: BLAS is slow on less, and so is adding up the results."""
_DENSE_SHARE = 0.05
"""With this share of its entries stored, a sparse XᵀX is slower than a dense one."""


def loss_and_gradient(piece: LocalObjective, centre: Floats, w: Floats) -> Sums:
    """L(w) and ∇L(w), in one pass."""

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        scores = _scores(X, w)
        if len(w) == 1:
            signs = 2.0 * targets - 1.0
            margins = signs * scores[0]
            small = np.exp(-np.abs(margins))
            losses = np.log1p(small) - np.minimum(margins, 0)
            residuals = (-signs * np.where(margins > 0, small, 1.0) / (1 + small))[None]
        else:
            true = targets, np.arange(len(targets))
            scores -= scores.max(axis=0)
            residuals = np.exp(scores)
            own, residuals[true] = residuals[true], 0.0
            others = residuals.sum(axis=0)  # 1 − p would round to zero long before this does.
            losses = np.log1p(own - 1 + others) - scores[true]
            residuals[true] = -others
            residuals /= own + others
        residuals *= weights
        gradient = residuals @ X
        if piece.intercept:
            gradient = np.column_stack([gradient, residuals.sum(axis=1)])
        return weights @ losses, gradient

    return _over_rows(piece, centre, of, 2 * len(w), quadratic=False)


def hessian(piece: LocalObjective, centre: Floats, w: Floats) -> Sums:
    """∇²L(w) = Σ (diag p − ppᵀ) ⊗ xxᵀ, for the flattened weights."""
    outputs, columns = w.shape

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        if outputs > 1:
            return (_outer(X, _softmax(_scores(X, w)) * np.sqrt(weights), piece.intercept),)
        root = np.exp(-np.abs(_scores(X, w)) / 2)
        return (_outer(X, np.sqrt(weights) * root / (1 + root**2), piece.intercept),)

    (total,) = _over_rows(piece, centre, of, outputs * w.size)
    if outputs > 1:
        # A class's own block is minus the sum of its others, in which nothing cancels.
        blocks, each = total.reshape(outputs, columns, outputs, columns), np.arange(outputs)
        blocks *= -1
        blocks[each, :, each] = 0.0
        blocks[each, :, each] = -blocks.sum(axis=2)
    return (total,)


def score_products(piece: LocalObjective, centre: Floats, w: Floats) -> Sums:
    """Return Σ ssᵀ, where s is a row's weighted gradient, laid out as `hessian`.

    This is the middle factor of the robust (sandwich) covariance.
    """

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        scores = _scores(X, w)
        if len(w) == 1:
            scores = np.vstack([np.zeros_like(scores), scores])
        _, slopes = cross_entropy(scores, targets)
        return (_outer(X, slopes[-len(w) :] * weights, piece.intercept),)

    return _over_rows(piece, centre, of, len(w) * w.size)


def kronecker_factors(piece: LocalObjective, centre: Floats, w: Floats) -> Sums:
    """Σ (diag p − ppᵀ) and Σ t xxᵀ, with t = 1 − ‖p‖², the trace of diag p − ppᵀ."""

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        p = _softmax(_scores(X, w))
        pairs = (p * weights) @ p.T
        np.fill_diagonal(pairs, 0.0)
        traces = 2 * (p[1:] * p[:-1].cumsum(axis=0)).sum(axis=0)
        columns = _outer(X, np.sqrt(weights * traces)[None], piece.intercept)
        return np.diag(pairs.sum(axis=0)) - pairs, columns

    return _over_rows(piece, centre, of, w.shape[1])


def gram(piece: LocalObjective, centre: Floats) -> Sums:
    """Σ xxᵀ."""

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        return (_outer(X, np.sqrt(weights)[None], piece.intercept),)

    return _over_rows(piece, centre, of, len(centre))


def shortfall(piece: LocalObjective, centre: Floats) -> Sums:
    """What `gram` would gain if every row that counts at all counted at least once."""

    def of(X: Matrix, targets: Ints, weights: Floats) -> Sums:
        lacking = np.where((weights > 0) & (weights < 1), 1 - weights, 0.0)
        return (_outer(X, np.sqrt(lacking)[None], piece.intercept),)

    return _over_rows(piece, centre, of, len(centre))


def _over_rows(
    piece: LocalObjective,
    centre: Floats,
    function: Callable[[Matrix, Ints, Floats], Sums],
    work: int,
    *,
    quadratic: bool = True,
) -> Sums:
    """`function(centred features, targets, weights)` over ranges of rows, added in a fixed order.

    It does `work` multiplications for each entry, and is `quadratic` if it forms a product XᵀX.
    """
    X, moved = piece.X, bool(centre.any())
    densify = quadratic and not piece.dense and X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1]

    def of_part(part: slice) -> Sums:
        rows = X if part == slice(0, piece.rows) else X[part]
        if piece.dense or densify:
            rows = rows.toarray() if densify else rows.astype(np.float64, copy=False)
            rows = rows - centre if moved else rows
        elif moved:  # Only columns with hardly any zeros have a centre.
            rows = rows - sparse.kron(np.ones((rows.shape[0], 1)), centre[None], format="csr")
        weights = np.ones(rows.shape[0]) if piece.row_weights is None else piece.row_weights[part]
        with np.errstate(over="ignore", invalid="ignore"):
            return function(rows, piece.targets[part], weights)

    def of_block(block: slice) -> Sums:
        if not (piece.dense or densify):
            return of_part(block)
        return added(map(of_part, chunks(X, block, at_least=_PRODUCT_ROWS)))

    with serial_blas():
        return added(map_blocks(of_block, row_blocks(X, max(work, 1), most=8)))


def _scores(X: Matrix, w: Floats) -> Floats:
    """Outputs × rows."""
    width = X.shape[1]
    scores = np.ascontiguousarray((X @ w[:, :width].T).T)
    return scores + w[:, width:] if w.shape[1] > width else scores


def _softmax(scores: Floats) -> Floats:
    shares: Floats = np.exp(scores - scores.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares


def _outer(X: Matrix, factors: Floats, intercept: bool) -> Floats:
    """Σ zzᵀ with z = f ⊗ x, where f is a row's column of `factors`."""
    rows, width = X.shape
    if isinstance(X, np.ndarray):
        Z = np.empty((rows, len(factors), width + intercept))
        np.multiply(X[:, None], factors.T[:, :, None], out=Z[:, :, :width])
        Z[:, :, width:] = factors.T[:, :, None]
        flat = Z.reshape(rows, -1)
        return flat.T @ flat
    X = sparse.hstack([X, sparse.csr_array(np.ones((rows, int(intercept))))], format="csr")
    stacked = sparse.hstack([sparse.diags_array(f) @ X for f in factors], format="csr")
    return np.ascontiguousarray((stacked.T @ stacked).toarray())
