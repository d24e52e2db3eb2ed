"""Seeded two-class tasks whose margin, and the angles between them, are exactly as asked.

Let u be a unit vector, γ the margin, and u_m the direction of task m, at less than 90° from u.
In signed rows z = y x, the task has one anchor a_m = γ u_m / (u·u_m), and its other rows are
a_m + g for Gaussian g, folded so that g·u_m ≥ 0 and g·u ≥ 0. So a_m is the point of the task's
convex hull that is nearest the origin, which makes u_m its own max-margin direction. The u_m lie
evenly around u, so γu is the anchors' mean; and every z·u ≥ γ. That makes γ the joint margin.
"""

import math
from numbers import Real

import numpy as np

from seqgd.data.table import check_table_size
from seqgd.data.tasks import Tasks
from seqgd.errors import InputError
from seqgd.utils.arrays import Floats
from seqgd.utils.limits import MAX_COLUMNS, MAX_TASKS
from seqgd.utils.options import whole_number
from seqgd.utils.threads import serial_blas


def equiangular(
    *,
    tasks: int = 3,
    rows: int = 50,
    dimension: int = 10,
    margin: float = 0.5,
    angle: float = 60.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Tasks:
    """Tasks whose own max-margin directions are all `angle` degrees from one another.

    With u the joint max-margin direction and u_m task m's own, the task's signed rows y x are
    γ u_m / (u·u_m) + g. Here g is zero in one row, and in the others Gaussian, reflected so that
    g·u_m ≥ 0 and g·u ≥ 0. The u_m are the corners of a regular simplex around u.

    Parameters
    ----------
    tasks : int, default=3
        The number of tasks, M. It cannot exceed `dimension`.
    rows : int, default=50
        The rows of each task. Half are of each class, −1 and +1.
    dimension : int, default=10
        The number of features. Rows spread by about 1 in each.
    margin : float, default=0.5
        γ, the largest margin of all tasks together, with no intercept.
    angle : float, default=60
        In degrees, below arccos(−1 / (M − 1)): 180 for two tasks, 120 for three, and 90 for any.
    noise : float, default=0
        The share of each task's labels to flip, after the margin and angle are set.
    seed : int, default=0
        The same seed gives the same draws at every margin, angle and noise.

    Returns
    -------
    Tasks
        Called "0", "1", ….

    See Also
    --------
    rotating : Tasks that turn in one plane.

    Examples
    --------
    >>> equiangular(tasks=2, rows=20, dimension=5, angle=120)
    Tasks(2 tasks, 40 rows, 5 features: '0', '1')
    """
    tasks = whole_number("tasks", tasks, 1, MAX_TASKS)
    dimension = whole_number("dimension", dimension, 1, MAX_COLUMNS)
    if dimension < tasks:
        raise InputError(
            f"{tasks} tasks at equal angles need a dimension of {tasks} or more, not {dimension}. "
            "The generator `rotating` needs only 2."
        )
    check_table_size(tasks, dimension, "The generator")
    widest = math.degrees(math.acos(-1 / (tasks - 1))) if tasks > 1 else 180.0
    half = _radians(angle, widest, tasks) / 2
    # The directions are the corners of a regular simplex, 2 sin(angle / 2) apart, lifted along u.
    spread = math.sqrt(2) * math.sin(half)
    height = math.sqrt(1 - spread**2 * (tasks - 1) / tasks)
    directions = spread * (np.eye(tasks) - 1 / tasks) + height / math.sqrt(tasks)
    return _around(directions, rows, dimension, margin, noise, seed)


def rotating(
    *,
    tasks: int = 3,
    rows: int = 50,
    dimension: int = 10,
    margin: float = 0.5,
    angle: float = 15.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Tasks:
    """Tasks whose own max-margin directions turn in one plane, by `angle` degrees each.

    The rows are drawn as in `equiangular`, around u_m = cos(m θ) e₁ + sin(m θ) e₂, for θ the angle
    and a random pair of orthonormal vectors e₁ and e₂.

    Parameters
    ----------
    tasks : int, default=3
        The number of tasks.
    rows : int, default=50
        The rows of each task. Half are of each class, −1 and +1.
    dimension : int, default=10
        The number of features. Rows spread by about 1 in each.
    margin : float, default=0.5
        γ, the largest margin of all tasks together, with no intercept.
    angle : float, default=15
        θ, in degrees. From the first task to the last they must turn by less than 180.
    noise : float, default=0
        The share of each task's labels to flip, after the margin and angle are set.
    seed : int, default=0
        The same seed gives the same draws at every margin, angle and noise.

    Returns
    -------
    Tasks
        Called "0", "1", ….

    See Also
    --------
    equiangular : Tasks at equal angles to one another.

    Examples
    --------
    >>> rotating(tasks=6, dimension=2).names
    ('0', '1', '2', '3', '4', '5')
    """
    tasks = whole_number("tasks", tasks, 1, MAX_TASKS)
    dimension = whole_number("dimension", dimension, 2, MAX_COLUMNS)
    turns = _radians(angle, 180 / max(1, tasks - 1), tasks) * (np.arange(tasks) - (tasks - 1) / 2)
    directions = np.column_stack([np.cos(turns), np.sin(turns)])
    return _around(directions, rows, dimension, margin, noise, seed)


def _around(
    directions: Floats, rows: int, dimension: int, margin: float, noise: float, seed: int
) -> Tasks:
    """Return a task for each of the unit `directions`, turned into a random subspace."""
    rows = whole_number("rows", rows, 1, 10**10)
    check_table_size(rows * len(directions), dimension, "The generator")
    if not (_is_number(margin) and 0 < margin < math.inf):
        raise InputError(f"margin must be a number above zero, not {margin!r}.")
    if not (_is_number(noise) and 0 <= noise <= 1):
        raise InputError(f"noise must be a share from 0 to 1, not {noise!r}.")
    random = np.random.default_rng(whole_number("seed", seed, 0, 2**64 - 1))
    pairs = []
    with serial_blas():
        frame = np.linalg.qr(random.standard_normal((dimension, directions.shape[1])))[0]
        directions = directions @ frame.T
        joint = directions.sum(axis=0) / np.linalg.norm(directions.sum(axis=0))
        for own in directions:
            signed = random.standard_normal((rows, dimension))
            signed[random.integers(rows)] = 0.0  # This row becomes the anchor.
            signed *= np.where(signed @ own < 0, -1.0, 1.0)[:, None]
            signed -= 2 * np.outer(np.minimum(signed @ joint, 0.0), joint)
            signed += margin / (own @ joint) * own
            labels = 1 - 2 * (random.permutation(rows) % 2)
            flipped = random.permutation(rows) < round(noise * rows)
            pairs.append((signed * labels[:, None], np.where(flipped, -labels, labels)))
    return Tasks(pairs)


def _radians(angle: float, widest: float, tasks: int) -> float:
    """Return `angle` in radians, or refuse it if the tasks could not share a margin."""
    if not (_is_number(angle) and 0 <= angle < widest - 1e-6):
        raise InputError(
            f"For {tasks} tasks to share a margin, angle must be from 0 to below {widest:.6g} "
            f"degrees, not {angle!r}."
        )
    return math.radians(angle)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
