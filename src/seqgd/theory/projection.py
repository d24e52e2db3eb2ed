"""The shortest w with Z w ≥ floors: the max-margin problem, and projection onto a task.

A least-distance problem reduces to non-negative least squares (Lawson and Hanson): with u ≥ 0
minimising ‖Zᵀu‖² + (floors·u − 1)², the rows with u > 0 are the active ones, and a residual of
zero shows that no w exists. Few rows matter, so only the worst-violated are given to the solver.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from seqgd.theory.rows import EPS, SignedRows, Undecided, compress, dot_error, row_norms
from seqgd.utils.arrays import Floats, Ints, Matrix

MAX_WORKING_ROWS = 3000
MAX_WORK = 1e11
"""The work is the sum, over all rounds, of rows × rank² of what the solver is given."""
_MAX_ROUNDS = 500
_BATCH = 200
_ROUNDING = "rounding errors are as large as the margin"


@dataclass(frozen=True, eq=False)
class Projection:
    """A solution, whose weights are Σ multipliers[k] · z[active[k]] over independent rows."""

    weights: Floats
    active: Ints
    multipliers: Floats


class Blocked(Undecided):
    """No weights were found, and these rows seem to cancel out. That is a hint, not a proof."""

    def __init__(self, rows: Ints) -> None:
        super().__init__(_ROUNDING)
        self.rows = rows


def project(rows: SignedRows, floors: Floats) -> Projection:
    """Return the shortest w with Z w ≥ `floors`, or raise `Blocked` or `Undecided`."""
    found = Projection(np.zeros(rows.width), np.zeros(0, np.int64), np.zeros(0))
    working, length, work = found.active, 0.0, 0.0
    tolerance = 1e-13 * max(1.0, floors.max())
    slack = -floors
    for _ in range(_MAX_ROUNDS):
        slack[working] = 0.0
        fresh = _most_violated(slack, tolerance, max(_BATCH, len(found.active)))
        if not len(fresh):
            return found
        previous, length = length, float(np.linalg.norm(found.weights))
        # Dropping rows is safe only while the objective rises; otherwise rounds could repeat.
        working = np.union1d(found.active if length > previous * (1 + 1e-10) else working, fresh)
        work += len(working) * min(len(working), rows.width) ** 2
        if len(working) > MAX_WORKING_ROWS or work > MAX_WORK:
            raise Undecided("the max-margin problem has too many support vectors for the solver")
        found, noise = _solve(rows.take(working), floors[working], working, length)
        tolerance = max(1e-13 * max(1.0, floors.max()), noise)
        slack = rows.times(found.weights) - floors
    raise Undecided(f"the max-margin solver did not finish in {_MAX_ROUNDS} rounds")


def _most_violated(slack: Floats, tolerance: float, count: int) -> Ints:
    """Return the `count` most violated rows.

    Rows that tie with another are often duplicates, so they come last, and in a random order.
    """
    violated = np.flatnonzero(slack < -tolerance)
    if len(violated) <= count:
        return violated
    violated = np.random.default_rng(0).permutation(violated)
    violated = violated[np.argsort(slack[violated], kind="stable")]
    repeats = np.diff(slack[violated], prepend=-np.inf) == 0
    return violated[np.argsort(repeats, kind="stable")[:count]]


def _solve(block: Matrix, floors: Floats, index: Ints, length: float) -> tuple[Projection, float]:
    """Return the solution for a working set, and its margins' error. `length` estimates ‖w‖."""
    norms = row_norms(block)
    if not norms.all():
        raise Blocked(index[norms == 0])
    coordinates, lift = compress(block)
    units, heights = coordinates / norms[:, None], floors / norms
    system = np.vstack([units.T, heights / max(length, heights.max())])
    goal = np.zeros(len(system))
    goal[-1] = 1.0
    shares = nonnegative_least_squares(system, goal)
    active = np.flatnonzero(shares)
    if 0 < len(active) <= units.shape[1]:
        point, multipliers = _polish(units[active], heights[active])
        weights = lift(point)
        slack = block @ weights - floors
        noise = float(np.abs(slack[active]).max())
        limit = 1e-4 * max(1.0, floors.max())
        if slack.min() > -limit and EPS * (abs(block) @ np.abs(weights)).max() < limit:
            return Projection(weights, index[active], multipliers / norms[active]), noise
    raise Blocked(index[shares > 1e-9 * shares.max()])


def nonnegative_least_squares(system: Floats, goal: Floats) -> Floats:
    """Return the u ≥ 0 that minimises ‖system · u − goal‖.

    On exact ties, as in data of small whole numbers, SciPy's solver now and then stops at a wrong
    answer without notice. Rescaling the columns poses the same problem without the ties.
    """
    from scipy.optimize import nnls

    random, scales = np.random.default_rng(0), np.ones(system.shape[1])
    for _ in range(5):
        with suppress(RuntimeError):
            answer = scales * nnls(system * scales, goal, maxiter=10 * len(scales) + 100)[0]
            pull = (goal - system @ answer) @ system
            size = np.abs(system).max()
            allowed = size * (1e-9 * np.linalg.norm(goal) + 1e-12 * size * answer.sum())
            if np.where(answer > 0, np.abs(pull), pull).max() <= allowed:
                return np.asarray(answer)
        scales = random.uniform(0.5, 2.0, len(scales))
    raise Undecided("the least-squares solver did not converge")


def _polish(active: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Return the shortest w with active · w = floors, and its multipliers.

    Both are NaN if the rows are dependent. The least-squares solver's own w is a difference of
    large terms, and loses twice as many digits as this one.
    """
    by_size = np.argsort(-np.abs(active).max(axis=0), kind="stable")
    frame, triangle, order = linalg.qr(active.T[by_size], mode="economic", pivoting=True)
    frame = frame[np.argsort(by_size)]
    if np.abs(np.diag(triangle)).min() < 1e-100:
        return np.full(active.shape[1], np.nan), np.full(len(active), np.nan)
    point, multipliers = np.zeros(active.shape[1]), np.zeros(len(active))
    for _ in range(3):  # Each pass corrects the rounding errors of the last.
        residual = (floors - active @ point)[order]
        point += frame @ linalg.solve_triangular(triangle, residual, trans="T")
        residual = point - multipliers @ active
        multipliers[order] += linalg.solve_triangular(triangle, residual @ frame)
    return point, multipliers


def verify_optimal(rows: SignedRows, floors: Floats, found: Projection) -> None:
    """Raise `Undecided` unless the KKT conditions hold on all rows, to 1e-9 plus rounding."""
    if not len(found.active):
        return  # w = 0 meets every floor.
    weights, multipliers = found.weights, np.maximum(found.multipliers, 0.0)
    block = rows.take(found.active)
    slack = rows.times(weights) - floors
    allowed = 1e-9 * max(1.0, floors.max()) + dot_error(block, weights).max()
    residual = np.abs(block.T @ multipliers - weights)
    stationary = residual <= 1e-9 * (abs(block).T @ multipliers + np.linalg.norm(weights))
    if not (slack.min() >= -allowed and slack[found.active].max() <= allowed and stationary.all()):
        raise Undecided("rounding errors keep the optimality conditions from being verified")
