"""The proofs of a regime, which use the rows alone and allow for rounding.

Each function raises `Undecided` if its proof does not go through.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from seqgd.theory.projection import nonnegative_least_squares
from seqgd.theory.rows import BLOCK_ENTRIES, SignedRows, Undecided, dense, dot_error, row_norms
from seqgd.theory.span import Span, exact_rank_at_least
from seqgd.utils.arrays import Floats, Ints

TOO_CLOSE = (
    "the rows are too close to the border between regimes, or the columns too close to dependent, "
    "for float64 to prove either side"
)


def verify_separable(rows: SignedRows, weights: Floats) -> str:
    """Prove that `weights` separate every row, and return a sentence that says so."""
    margins, errors = rows.times(weights), rows.rounding(weights)
    if not (margins > errors).all():
        raise Undecided(TOO_CLOSE)
    return (
        "One weight vector gives every row a positive margin, with a rounding error of at most "
        f"{(errors / margins).max():.0e} of that margin."
    )


def refuse_near_ties(rows: SignedRows, balanced: Ints, rank: int) -> None:
    """Refuse to decide if a few `balanced` rows cancel only to within rounding.

    Among many rows, dependence to within rounding means that columns are redundant. Among barely
    more rows than their rank it means a near tie, such as 1 against 1 + 2⁻⁵², and the last bits
    then decide the regime.
    """
    if len(balanced) * rows.width > BLOCK_ENTRIES:
        return
    distinct = np.unique(dense(rows.take(balanced)), axis=0)
    if len(distinct) <= rank + 2 and exact_rank_at_least(distinct) > rank:
        raise Undecided("some rows cancel only to within rounding, so their last bits decide")


def verify_balanced(rows: SignedRows, core: Ints, span: Span, alpha: Floats | None = None) -> str:
    """Prove that the core rows T cancel with positive coefficients, and fill the span.

    Take α ≥ 1, given or found here, with a small residual r = Tᵀα. Some δ with ‖δ‖ ≤ ‖r‖ / σ_min(T)
    has Tᵀδ = −r, so if that bound is below 1, then α + δ is positive and cancels exactly. Only
    w = 0 then has T w ≥ 0. The result is a phrase for what the rows were shown to do.
    """
    proof = (
        "cancel in a sum with positive coefficients, which stay positive when its rounding error "
        f"is corrected (rank {span.rank}, counting columns that agree to rounding as dependent)"
    )
    if span.rank == 0:
        return proof
    if len(core) <= span.rank:
        raise Undecided(TOO_CLOSE)
    block, basis = dense(rows.take(core)), span.basis
    whitened = block @ basis
    smallest = linalg.svdvals(whitened)[-1] - 2 * np.linalg.norm(dot_error(block, basis))
    if alpha is None:
        alpha = 1 + nonnegative_least_squares(whitened.T, -whitened.sum(axis=0))
    # Extended precision, where the platform has it, lets closer cases be decided.
    residual = (alpha.astype(np.longdouble) @ block) @ basis
    unit = sum(block.shape) * float(np.finfo(np.longdouble).eps)
    error = unit * (alpha @ np.abs(block)) @ np.abs(basis)
    if not np.linalg.norm(np.abs(residual) + error) < smallest / 2:
        raise Undecided(TOO_CLOSE)
    return proof


def verify_partial(
    rows: SignedRows, separable: NDArray[np.bool_], witness: Floats, inner: Span
) -> None:
    """Prove that the witness still separates its rows once the others' margins are made zero.

    In `inner.basis` the balanced rows are orthonormal, so that correction is no longer than their
    margins. The factor 2 allows for the rounding of the basis.
    """
    margins, errors = rows.times(witness), rows.rounding(witness)
    correction = 2 * np.linalg.norm((np.abs(margins) + errors) * inner.row_scales)
    reach = rows.within(inner.basis).each(row_norms)
    if not (margins > errors + correction * reach)[separable].all():
        raise Undecided(TOO_CLOSE)
