"""The ℓ∞ margin of separable rows is the largest t with Z w ≥ t for some w with ‖w‖∞ ≤ 1.

This is a linear program, in which few rows matter. So the solver first gets the rows nearest to
the ℓ2 max-margin boundary, and then also those nearest to its own answer's, until none is below t.
"""

import numpy as np
from scipy import sparse

from seqgd.theory.rows import SignedRows, Undecided, norm
from seqgd.utils.arrays import Floats, Matrix

MAX_WORK = 1e9
"""The search is not begun if the `_work` of its first program passes this limit."""
MAX_UNASKED_WORK = 3e6
"""This lower limit is for a run that did not ask for the analysis, and must not wait for it."""

_MIN_ROWS = 100
_MAX_ROUNDS = 30
_TOLERANCE = 1e-7
"""The lower and the upper bound on the margin must agree to within this fraction."""


def find_linf_margin(rows: SignedRows, max_margin: Floats, max_work: float) -> float:
    """Return the ℓ∞ margin, given ŵ as `max_margin`. Raise `Undecided` if it cannot be verified.

    Any weights in the box give a lower bound on it, and any mixture α of the rows gives the upper
    bound ‖Zᵀα‖₁. The answer is accepted only when the two bounds meet.
    """
    margins = rows.times(max_margin)
    batch = max(_MIN_ROWS, 3 * int(np.count_nonzero(margins < 1 + 1e-6)))
    working = np.sort(np.argsort(margins, kind="stable")[:batch])
    if _work(rows.take(working)) > max_work:
        hint = "; `analyze=True` allows a larger one" if max_work < MAX_WORK else ""
        raise Undecided(f"its linear program is too large{hint}")
    for _ in range(_MAX_ROUNDS):
        block = rows.take(working)
        # In units of the ℓ2 margin the answer is at least 1, so the tolerances become relative.
        weights, mixture = _solve(block * norm(max_margin))
        upper = float(np.abs(mixture @ block).sum())
        margins = rows.times(weights)
        if margins.min() >= (1 - _TOLERANCE) * upper:
            return upper
        if margins.argmin() in working:
            raise Undecided("rounding errors keep its linear program from being verified")
        working = np.union1d(working, np.argsort(margins, kind="stable")[:batch])
    raise Undecided(f"its linear program did not finish in {_MAX_ROUNDS} rounds")


def _work(block: Matrix) -> float:
    """Estimate the cost of one program: about as many pivots as its shorter side is long."""
    cost_of_a_pivot = block.size + 5 * block.shape[1]
    return float(cost_of_a_pivot * min(block.shape))


def _solve(block: Matrix) -> tuple[Floats, Floats]:
    """Return the best weights in the box for these rows, and the dual mixture of the rows."""
    from scipy.optimize import linprog

    count, width = block.shape
    result = linprog(
        np.append(np.zeros(width), -1.0),
        A_ub=sparse.hstack([-sparse.csr_array(block), np.ones((count, 1))]),
        b_ub=np.zeros(count),
        bounds=[(-1, 1)] * width + [(None, None)],
        options={"presolve": False},
    )
    if not result.success:
        raise Undecided("the solver of its linear program failed")
    mixture = np.maximum(-result.ineqlin.marginals, 0.0)
    return result.x[:-1].clip(-1, 1), mixture / mixture.sum()
