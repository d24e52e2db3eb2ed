"""The coordinates that Newton's method works in, and the directions that change no probability.

A column far from zero loses the digits of its spread in XᵀX, so with an intercept it is centred.
Its size needs no care: Cholesky's factorisation is indifferent to the columns' units.

Two kinds of direction are flat: a combination of dependent columns, and past two classes, one
vector added to every class. Of all the weights that differ only so, those of least norm are kept.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from seqgd.data.moments import Moments
from seqgd.engine.plan import Plan
from seqgd.utils.arrays import Floats, Ints

_FAR = 10.0
"""A mean this many deviations from zero is taken away."""
_DEPENDENT = 1e-11
"""A column is dependent if the others leave no more than this share of its sum of squares."""


def centre_of(plan: Plan, moments: Moments) -> Floats:
    """What to take from each feature, given all the rows' `moments`. Mostly it is zero."""
    far = np.abs(moments.mean) > _FAR * moments.deviation
    return np.where(far & plan.intercept, moments.mean, 0.0)


class Coordinates:
    """Weights for rows [features − `centre`, 1], whose pooled Σ xxᵀ is `gram`.

    Only the intercept differs from the weights that the plan trains.
    """

    def __init__(self, plan: Plan, centre: Floats, gram: Floats) -> None:
        self.plan, self.centre, self.gram = plan, centre, gram
        self.penalty = np.where(np.arange(len(gram)) < len(centre), plan.l2, 0.0)
        """The diagonal of P, for each column."""
        squares, mass = gram.diagonal(), sum(plan.masses)
        # What centring leaves of a constant column is rounding, and no feature.
        noise = 1e-12 * np.abs(centre) + 1e-4 * (plan.scaling.centre is not None)
        self._varies = np.append(squares[: len(centre)] > mass * noise**2, [True] * plan.intercept)
        self.sizes: Floats = np.sqrt(np.where(self._varies, squares, 0.0) + self.penalty)
        """Each column's norm, the penalty included."""
        self.sizes[self.sizes == 0] = np.sqrt(mass)

    def centred(self, weights: Floats) -> Floats:
        """The plan's `weights` in these coordinates."""
        return self._shifted(weights, self.centre)

    def trained(self, w: Floats) -> Floats:
        """The inverse of `centred`."""
        return self._shifted(w, -self.centre)

    def coefficients(self, w: Floats) -> Floats:
        """Return the coefficients, in the data's own units, that give the same scores as `w`."""
        coef, bias = self.plan.scaling.to_data_units(self.trained(w), self.plan.intercept)
        return np.column_stack([coef, bias]) if self.plan.intercept else coef

    def own_gradient(self, gradient: Floats) -> Floats:
        """Return a gradient with respect to the plan's weights as one in these coordinates."""
        own = gradient.copy()
        if self.centre.any():
            own[:, :-1] -= own[:, -1:] * self.centre
        return own

    def penalised(self, w: Floats) -> Floats:
        """Return P w, the gradient of the l2 penalty."""
        return self.penalty * w

    def changed_terms(self, directions: Floats) -> tuple[int, ...]:
        """Return the coefficients that a move along any of these rows of weights changes."""
        if not len(directions):
            return ()
        # Column j of `terms`, times a row of weights, is coefficient j.
        terms = self.coefficients(np.eye(len(self.gram)))
        direction_lengths = np.linalg.norm(directions * self.sizes, axis=1)
        term_lengths = np.linalg.norm(terms.T / self.sizes, axis=1)
        rounding = 1e-6 * np.abs(directions) @ np.abs(terms)
        rounding += 1e-9 * np.outer(direction_lengths, term_lengths)
        return tuple(np.flatnonzero((np.abs(directions @ terms) > rounding).any(axis=0)).tolist())

    def size(self, w: Floats) -> float:
        """wᵀH(0)w of all the rows, for weights of least norm."""
        return abs(float(np.vdot(w, w @ self.gram))) / (4 if len(w) == 1 else len(w))

    @property
    def null(self) -> Floats:
        """A basis, one vector a row, of the weights that give every row a score of zero."""
        return self._dependence[1]

    def least_norm(self, w: Floats) -> Floats:
        """The shortest weights that give the same probabilities as `w`."""
        for _ in range(2 if len(self.null) else 0):  # The second pass removes the first's rounding.
            w = w - (w @ self._dual) @ self.null
        return w - w.mean(axis=0) if len(w) > 1 else w

    def factor(self, matrix: Floats, jitter: float = 0.0) -> Floats:
        """Cholesky's lower factor of `matrix` + P, made definite along the flat directions.

        `matrix` is for one row of weights, or for all. `jitter` is a share of the diagonal to add.
        Raises `LinAlgError` if rounding has left the sum indefinite.
        """
        columns = len(self.gram)
        outputs, each = len(matrix) // columns, np.arange(columns)
        extra, dependent = self.penalty + (jitter * self.sizes) ** 2, self._dependence[0]
        extra[dependent] += self.sizes[dependent] ** 2
        system = matrix.copy()
        diagonal = (1 + jitter) * matrix.diagonal().reshape(outputs, columns) + extra
        np.fill_diagonal(system, diagonal.ravel())
        if outputs > 1:
            blocks = system.reshape(outputs, columns, outputs, columns)
            blocks[:, each, :, each] += diagonal.mean(axis=0)[:, None, None] / outputs
        lower: Floats = linalg.cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
        return lower

    def safe_factor(self, matrix: Floats) -> Floats:
        """Return `factor` with the least jitter that succeeds.

        Rows that are classified with certainty add no curvature, so `matrix` may be singular.
        """
        for jitter in 100.0 ** np.arange(-7, 0):
            try:
                return self.factor(matrix, jitter)
            except np.linalg.LinAlgError:
                continue
        return self.factor(np.diag(np.abs(matrix.diagonal())), 1.0)

    def solve(self, lower: Floats, gradient: Floats) -> Floats:
        """The p of least norm with (`matrix` + P) p = `gradient`, from `matrix`'s `factor`."""
        if len(self.null):
            gradient = gradient - (gradient @ self.null.T) @ self._dual.T
        sides = gradient.reshape(-1, len(lower)).T
        solution = linalg.cho_solve((lower, True), sides, check_finite=False)
        return self.least_norm(solution.T.reshape(gradient.shape))

    def _shifted(self, w: Floats, by: Floats) -> Floats:
        shifted = w.copy()
        if by.any():
            shifted[:, -1] += w[:, :-1] @ by
        return shifted

    @cached_property
    def _dependence(self) -> tuple[Ints, Floats]:
        """The columns that pivoting leaves over, and for each the null vector that gives it."""
        inverse = self._varies / self.sizes
        cosines = self.gram * np.outer(inverse, inverse) + np.diag(self.penalty / self.sizes**2)
        upper, pivots, rank, _ = linalg.lapack.dpstrf(cosines, tol=_DEPENDENT)
        kept, left = pivots[:rank] - 1, pivots[rank:].astype(np.int64) - 1
        shares = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
        # A column takes no part if its share is below what the combination leaves unexplained.
        unexplained = cosines[left, left] - (upper[:rank, rank:] ** 2).sum(axis=0)
        shares[shares**2 < np.maximum(unexplained, 1e-16)[:, None]] = 0.0
        null = np.zeros((len(left), len(cosines)))
        null[:, kept], null[np.arange(len(left)), left] = -shares, 1.0
        return left, null / self.sizes

    @cached_property
    def _dual(self) -> Floats:
        """Columns × null vectors: w times this is the combination of them that is nearest to w.

        Distance is between the plan's weights, or under a penalty between those that it covers.
        """
        plain = self.trained(self.null)
        if self.plan.l2 > 0:
            plain[:, len(self.centre) :] = 0.0
        basis, triangle = linalg.qr(plain.T, mode="economic")
        dual: Floats = linalg.solve_triangular(triangle, basis.T).T
        if self.centre.any():
            dual[:-1] -= np.outer(self.centre, dual[-1])
        return dual
