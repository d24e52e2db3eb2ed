"""The ℓ∞ margin of separable rows is the largest t with Z w ≥ t for some w with ‖w‖∞ ≤ 1.

This is a linear program, in which few rows matter. So the solver first gets the rows nearest to
the ℓ2 max-margin boundary, and then those that its answer leaves below t, until there are none.
"""

import numpy as np
from scipy import sparse

from seqgd.theory.rows import SignedRows, Undecided, norm
from seqgd.utils.arrays import Floats, Matrix

MAX_WORK = 2e9
"""The search gives up once `_work`, summed over its programs, passes this limit."""
MAX_UNASKED_WORK = 4e6
"""This lower limit is for a run that did not ask for the analysis, and must not wait for it."""

_MIN_ROWS = 100
_TOLERANCE = 1e-7
"""The lower and the upper bound on the margin must agree to within this fraction."""


def find_linf_margin(rows: SignedRows, max_margin: Floats, max_work: float) -> float:
    """Return the ℓ∞ margin, given ŵ as `max_margin`. Raise `Undecided` if it cannot be verified.

    Any weights in the box give a lower bound on it, and any mixture α of the rows gives the upper
    bound ‖Zᵀα‖₁. The answer is accepted only when the two bounds meet.
    """
    margins = rows.times(max_margin)
    batch = max(_MIN_ROWS, 2 * int(np.count_nonzero(margins < 1 + 1e-6)))
    working = np.sort(np.argsort(margins, kind="stable")[:batch])
    # In units of the ℓ2 margin the answer is at least 1, so the solver's tolerances are relative.
    unit, work = 1 / norm(max_margin), 0.0
    while True:
        block = rows.take(working)
        work += _work(block)
        if work > max_work:
            hint = "; `analyze=True` allows a larger one" if max_work < MAX_WORK else ""
            raise Undecided(f"its linear program is too large{hint}")
        weights, mixture = _solve(block / unit)
        upper = float(np.abs(mixture @ block).sum())
        margins = rows.times(weights)
        if margins.min() >= (1 - _TOLERANCE) * upper:
            return upper
        violated = np.setdiff1d(np.flatnonzero(margins < (1 - _TOLERANCE) * upper), working)
        if len(violated) == 0:
            raise Undecided("rounding errors keep its linear program from being verified")
        worst = violated[np.argsort(margins[violated], kind="stable")[: batch // 2]]
        working = np.union1d(working, worst)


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
