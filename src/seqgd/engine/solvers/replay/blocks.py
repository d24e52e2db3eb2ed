"""Blocks: the Gaussians that stand for a task's rows, one for each of its classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqgd.engine.objectives.base import Objective, Sums
from seqgd.engine.objectives.local import LocalObjective
from seqgd.errors import InputError
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.blocks import chunks
from seqgd.utils.threads import map_blocks

MAX_AXES = 32
_FEW_DRAWS = 64
_MAX_DRAWS = 2048
_SPARE_AXES = 8
"""The search for a block's axes follows this many more than it keeps, to converge sooner."""
_SEARCH_PASSES = 3
"""The passes over a task's rows that the search for its blocks' axes takes."""
_NEGLIGIBLE = 1e-13
"""A variance below this share of a block's largest is rounding, and gets no axis."""
_MAX_SIZE = 1e18
"""Draws are float32, so features must stay below the root of its largest number."""


def axis_count(rows: int, width: int) -> int:
    """Return how many axes a block keeps. They are always far fewer than its rows."""
    return max(0, min(MAX_AXES, width, (rows - 2) // 4))


def draw_count(rows: int) -> int:
    """Return how many draws stand for a block. Each is used with both signs.

    They mostly make as many rows as the block had. A small block gets up to four times as many,
    which costs little.
    """
    return min(2 * rows, max(_FEW_DRAWS, rows // 2), _MAX_DRAWS)


class ClassMoments(NamedTuple):
    """The moments of rows of one class. `factor`ᵀ `factor` is the main part of their covariance."""

    rows: int
    mass: float
    mean: Floats
    variance: Floats
    factor: Floats


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of one class, as a Gaussian with the covariance `axes`ᵀ `axes` + diag(`residual`)."""

    rows: int
    mass: float
    """The sum of the rows' weights."""
    mean: Floats
    axes: Floats
    """The leading principal axes, one a row, each as long as the deviation along it."""
    residual: Floats
    """The variance of each column that the axes leave unexplained."""
    seed: int

    @classmethod
    def of(cls, moments: ClassMoments, seed: int) -> Self:
        """Make the block that keeps the leading axes of these moments."""
        rows, mass, mean, variance, factor = moments
        axes = np.zeros((axis_count(rows, len(mean)), len(mean)))
        leading = np.linalg.eigh(factor @ factor.T)[1][:, ::-1][:, : len(axes)]
        axes[: leading.shape[1]] = leading.T @ factor
        # An eigenvector's sign is left to rounding, and the draws should not depend on that.
        axes[axes.max(axis=1) < -axes.min(axis=1)] *= -1
        return cls(rows, mass, mean, axes, np.maximum(variance - (axes**2).sum(axis=0), 0), seed)

    def draws(self) -> NDArray[np.float32]:
        """Return deviations from the mean with the block's covariance, the same at every call.

        The scores along the axes are Gaussian, and made exactly uncorrelated and of unit variance.
        The residual of each column gets a random sign.
        """
        count, width = draw_count(self.rows), len(self.mean)
        bits = np.random.PCG64(self.seed)
        scores = _stable_generator(bits).standard_normal((count, len(self.axes)))
        mixed = np.linalg.solve(np.linalg.cholesky(scores.T @ scores / count).T, self.axes)
        octets = bits.random_raw(-(-count * width // 64)).astype("<u8").view(np.uint8)
        signs = np.unpackbits(octets, count=count * width).reshape(count, width)
        deviation = np.sqrt(self.residual).astype(np.float32)
        draws: NDArray[np.float32] = scores.astype(np.float32) @ mixed.astype(np.float32)
        draws += signs * (2 * deviation)
        draws -= deviation
        return draws

    def merged(self, new: ClassMoments) -> Self:
        """Return the block with `new` rows added. Its counts, mean and variances stay exact."""
        mass, shift = self.mass + new.mass, new.mean - self.mean
        old_share, new_share = self.mass / mass, new.mass / mass
        between = np.sqrt(old_share * new_share) * shift
        old_variance = self.residual + (self.axes**2).sum(axis=0)
        variance = old_share * old_variance + new_share * new.variance + between**2
        parts = [np.sqrt(old_share) * self.axes, np.sqrt(new_share) * new.factor, between]
        mean = self.mean + new_share * shift
        both = ClassMoments(self.rows + new.rows, mass, mean, variance, np.vstack(parts))
        return self.of(both, self.seed)


def class_counts(task: Objective, classes: int) -> Sums:
    """Return each class's number of rows that count, and the sum of their weights."""
    return task.summed(_counts, classes)


def class_moments(task: Objective, classes: int, width: int, seed: int) -> dict[int, ClassMoments]:
    """Return the moments of each class that the task has, by the number of the class.

    Every step is a sum over the rows, so they may lie on a cluster. The factor comes from subspace
    iteration and Nyström's approximation (Halko, Martinsson and Tropp, 2011), which never forms a
    matrix of columns × columns.
    """
    counts, masses = class_counts(task, classes)
    present = np.flatnonzero(masses).tolist()
    masses = masses[present]
    means = task.summed(_sums, present)[0] / masses[:, None]
    variances = task.summed(_squares, present, means)[0] / masses[:, None]
    if not (np.abs(means) + np.sqrt(variances)).max() < _MAX_SIZE:
        raise InputError(
            f"`solver='gaussian-replay'` takes features of sizes up to {_MAX_SIZE:g}. Divide them."
        )
    random = _stable_generator(np.random.PCG64(seed))
    start = random.standard_normal((width, min(width, MAX_AXES + _SPARE_AXES)))
    products: Sequence[Floats] = [start[:, : int(rows)] for rows in counts[present]]
    for _ in range(_SEARCH_PASSES):
        bases = map_blocks(lambda product: np.linalg.qr(product)[0], products)
        products = task.summed(_scatter_times, present, means, bases)
    found = {}
    for i, label in enumerate(present):
        factor = _nystrom_factor(bases[i], products[i] / masses[i])
        found[label] = ClassMoments(int(counts[label]), masses[i], means[i], variances[i], factor)
    return found


def _stable_generator(bits: np.random.PCG64) -> np.random.RandomState:
    """NumPy promises that this generator's numbers never change, and stored seeds rely on that."""
    return np.random.RandomState(bits)


def _nystrom_factor(basis: Floats, product: Floats) -> Floats:
    """Return the F for which FᵀF agrees with a covariance Σ on `basis`, given Σ times it."""
    variances, directions = np.linalg.eigh(basis.T @ product)
    kept = variances > _NEGLIGIBLE * variances[-1]
    factor: Floats = (directions[:, kept] / np.sqrt(variances[kept])).T @ product.T
    return factor


def _counts(piece: LocalObjective, classes: int) -> Sums:
    if not piece.dense:
        raise InputError(
            "`solver='gaussian-replay'` needs dense rows, and these are sparse. Make them dense, "
            "or reduce them to a few hundred columns, for example by a truncated SVD."
        )
    weights = piece.row_weights
    counted = piece.targets if weights is None else piece.targets[weights > 0]
    counts = np.bincount(counted, minlength=classes)
    return counts.astype(float), np.bincount(piece.targets, weights, classes).astype(float)


def _class_rows(piece: LocalObjective, label: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield copies of the rows of one class with their weights, a chunk at a time."""
    members: Ints = np.flatnonzero(piece.targets == label)
    for part in chunks(piece.X, slice(0, len(members))):
        rows = members[part]
        weights = np.ones(len(rows)) if piece.row_weights is None else piece.row_weights[rows]
        yield piece.X[rows].astype(np.float64, copy=False), weights


def _sums(piece: LocalObjective, labels: list[int]) -> Sums:
    def of_class(label: int) -> Floats:
        parts = (weights @ X for X, weights in _class_rows(piece, label))
        return sum(parts, np.zeros(piece.X.shape[1]))

    with np.errstate(over="ignore", invalid="ignore"):
        return (np.array(map_blocks(of_class, labels)),)


def _squares(piece: LocalObjective, labels: list[int], means: Floats) -> Sums:
    def of_class(i: int) -> Floats:
        parts = (weights @ (X - means[i]) ** 2 for X, weights in _class_rows(piece, labels[i]))
        return sum(parts, np.zeros(piece.X.shape[1]))

    with np.errstate(over="ignore", invalid="ignore"):
        return (np.array(map_blocks(of_class, range(len(labels)))),)


def _scatter_times(
    piece: LocalObjective, labels: list[int], means: Floats, bases: Sequence[Floats]
) -> Sums:
    """Return each class's scatter matrix about its mean, times its basis."""

    def of_class(i: int) -> Floats:
        product = np.zeros(bases[i].shape)
        for X, weights in _class_rows(piece, labels[i]):
            X -= means[i]
            product += X.T @ (weights[:, None] * (X @ bases[i]))
        return product

    return tuple(map_blocks(of_class, range(len(labels))))
