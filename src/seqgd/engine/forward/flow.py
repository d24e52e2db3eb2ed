"""This module follows the smooth path through the ends of the cycles, in s = ln J.

The ends obey w(J + 1) − w(J) = δ(w(J)). Late in a run they lie on a smooth curve, so take w to be
the polynomial in s through a new point and the last six, a step h apart, and ask the equation to
hold at the new point. With ∇ for backward differences, and x = ln(1 + 1/J)/h, it reads

    Σ_k  x (x + 1) ⋯ (x + k − 1) / k!  ·  ∇ᵏw  =  δ(w)            k = 1, …, 6

As x → 0 this is the backward differentiation formula of order 6, which suits a stiff system. But
no differential equation stands in for the cycle. So the cycle need not be near the identity, the
order of the tasks keeps its whole effect, and the only error is that of the polynomial, ∇⁷w.
"""

import math
from copy import copy
from typing import Self

import numpy as np
from scipy.linalg.blas import dnrm2
from scipy.linalg.lapack import dgetrf, dgetrs

from seqgd.engine.forward.cycle import CycleMap, IntegrationError
from seqgd.engine.forward.span import EPSILON
from seqgd.utils.arrays import Floats

_TOLERANCE = 1e-12
"""One step may add an error of this size, relative to the weights."""
ROUNDING = "the slow drift of the weights is lost in rounding"
ROUGH = "the cycle is too far from the identity for the weights to follow a smooth path"

_ORDER = 6
_ERROR_CONSTANT = 1 / 17
"""A step's error is ∇⁷w times this constant, which is 1 / (7 Σ 1/k)."""
_FIRST_STEP, _SHORTEST_STEP = 8, 3
"""These steps are counted in applications of the map. The formula is unstable at a step of one."""
_LONGEST_STEP = 8.0
_MAX_ATTEMPTS = 50_000
_MAX_ITERATIONS = 6
_MAX_WEAR = 16.0
"""A Jacobian is renewed once it has cost this many Newton iterations beyond two for each step."""
_WEAR_PER_STEP = 0.25
"""Every step adds this much wear, since a Jacobian that has grown too large feigns convergence."""
_LARGEST_NOISE = 1e-9

_K: Floats = np.arange(_ORDER + 1, dtype=float)


def norm(w: Floats) -> float:
    """Return the Euclidean norm, without overflow or underflow on the way."""
    return float(dnrm2(w))


def _basis(x: Floats) -> Floats:
    """Return the matrix whose row i gives w(s + x_i h) from ∇⁰w, …, ∇⁶w, by Newton's formula."""
    factors: Floats = (x[:, None] + _K - 1) / _K.clip(1)
    factors[:, 0] = 1.0
    return factors.cumprod(axis=1)


_DIFFERENCING = _basis(-_K).round()
"""This matrix turns the values at s, s − h, … into their differences, and is its own inverse."""


class Jacobian:
    """This is A = −∂δ/∂w at one point of the path, which is reused for as long as it serves.

    A is steady where the weights settle, and falls like 1/J where they grow. So each of those two
    blocks of its rows is extrapolated as a power of J, measured against the Jacobian `before`.
    """

    def __init__(self, cycle_map: CycleMap, s: float, w: Floats, before: "Jacobian | None") -> None:
        self._matrix, self._s = cycle_map.contraction(w), s
        self._block = (np.arange(len(w)) >= cycle_map.span.settling).astype(int)
        self._traces = np.bincount(self._block, self._matrix.diagonal(), minlength=2)
        self._powers: Floats = np.zeros(2) if before is None else before._powers
        if before is not None and s > before._s:
            powers = np.log(self._traces / before._traces) / (s - before._s)
            self._powers = np.nan_to_num(powers).clip(-1, 0)
        nudged = w * (1 + 4 * EPSILON * (-1) ** np.arange(len(w)))
        self._jitter = cycle_map.displacement(nudged) - cycle_map.displacement(w)
        self._shifts = np.zeros(2)
        self.noise = self.wear = 0.0
        """`noise` is how far rounding moves a solution, and `wear` counts the extra iterations
        that this Jacobian has cost."""

    def at(self, s: float) -> Floats:
        return self._matrix * self._fading(s)[self._block, None]

    def prepare(self, s: float, shift: float) -> None:
        """Make `solve` invert shift·I + A, factoring it again only if it has changed much."""
        fading = self._fading(s)
        self._row_scales, shifts = fading[self._block], shift / fading
        if np.abs(self._shifts / shifts - 1)[self._block[[0, -1]]].max() > 0.05:
            self._shifts = shifts
            self._factors = dgetrf(self._matrix + np.diag(shifts[self._block]))[:2]
            self.noise = norm(dgetrs(*self._factors, self._jitter)[0])

    def solve(self, residual: Floats) -> Floats:
        return dgetrs(*self._factors, residual / self._row_scales)[0]  # type: ignore[no-any-return]

    def _fading(self, s: float) -> Floats:
        return np.exp(self._powers * (s - self._s))


class Flow:
    """This is the path that starts from the weights `w` after `cycle` cycles.

    Its steps depend on no horizon, so a longer run passes through the very same points. The
    caller silences NumPy's floating-point warnings.
    """

    def __init__(self, cycle_map: CycleMap, cycle: int, w: Floats) -> None:
        self._map, self._start, self._looseness = cycle_map, cycle, 1.0
        self._unit = max(cycle, cycle_map.timescale(w))
        """Time is s = ln(1 + (J − start)/unit), which is linear in J while the weights move
        linearly, as they do at first under a tiny step."""
        points = [w]
        for _ in range(_ORDER):
            for _ in range(_FIRST_STEP):
                w = w + cycle_map.stride * cycle_map.displacement(w)
            points.append(w)
        times = np.log1p(_K * _FIRST_STEP * cycle_map.stride / self._unit)
        self._s, self._h = float(times[-1]), float(times[-1]) / _ORDER
        self._differences = np.linalg.solve(_basis((times - self._s) / self._h), points - w)
        self._differences[0] = w
        self._jacobian = Jacobian(cycle_map, self._s, w, None)
        self._errors: list[float] = []
        """These are the errors of the steps of the present size, as fractions of what is
        allowed."""
        self._attempts = 0

    def loosened(self, factor: float) -> Self:
        """Return an independent copy of this path, with `factor` times the tolerance."""
        other = copy(self)
        other._looseness, other._jacobian, other._errors = factor, copy(self._jacobian), []
        return other

    def at(self, cycle: float) -> Floats:
        """Return the weights after `cycle` cycles. Calls must come in increasing order."""
        s = math.log1p((cycle - self._start) / self._unit)
        while self._s < s:
            self._step()
        w: Floats = _basis(np.array([(s - self._s) / self._h]))[0] @ self._differences
        return w

    def contraction(self) -> Floats:
        """Estimate A = −∂δ/∂w at the latest point."""
        return self._jacobian.at(self._s)

    def _step(self) -> None:
        """Take one step, shortening it or renewing the Jacobian until its error is allowed."""
        if len(self._errors) > _ORDER:
            growth = min(_step_factor(max(self._errors[-3:])), 4.0, _LONGEST_STEP / self._h)
            if not 0.9 < growth < 1.1:
                self._resize(growth)
        failures = 0
        while True:
            self._attempts += 1
            s, predicted = self._s + self._h, self._differences[::-1].cumsum(axis=0)[::-1]
            cycle = self._unit * math.exp(s)
            if (
                self._attempts > _MAX_ATTEMPTS
                or self._h * cycle < _SHORTEST_STEP * self._map.stride
            ):
                raise IntegrationError(ROUGH)
            fresh = self._jacobian.wear > _MAX_WEAR or failures > 1
            if fresh:
                self._jacobian = Jacobian(self._map, self._s, self._differences[0], self._jacobian)
            correction, error = self._correct(s, cycle, predicted)
            if error <= 1:
                self._s, self._differences = s, predicted + correction
                self._errors.append(error)
                return
            failures += 1
            if error < math.inf:
                self._resize(max(_step_factor(error), 0.3))
            elif fresh:
                self._resize(0.5)
            else:
                self._jacobian.wear = math.inf

    def _correct(self, s: float, cycle: float, predicted: Floats) -> tuple[Floats, float]:
        """Find ∇⁷w by Newton's method, and return it with the error of the step.

        The error is a fraction of what is allowed, and is infinite if Newton's method fails.
        """
        stride, jacobian, w = self._map.stride, self._jacobian, predicted[0]
        factors = ((math.log1p(stride / cycle) / self._h + _K[:-1]) / _K[1:]).cumprod() / stride
        slope, shift = factors @ predicted[1:], float(factors.sum())
        jacobian.prepare(s, shift)
        size = norm(w) or 1e-290
        if not jacobian.noise <= _LARGEST_NOISE * size:
            raise IntegrationError(ROUNDING)
        allowed = self._looseness * (_TOLERANCE * size + 30 * jacobian.noise)
        correction, last = np.zeros_like(w), math.inf
        for iteration in range(_MAX_ITERATIONS):
            residual = self._map.displacement(w + correction) - slope - shift * correction
            change = jacobian.solve(residual)
            correction += change
            moved = norm(change)
            # What is left over is extrapolated with a gain of up to 2⁷, so it must be small.
            left = moved * min(1.0, 2 * moved / last) if iteration else moved
            if left <= 0.03 * allowed + 2 * jacobian.noise:
                jacobian.wear += max(iteration - 1, 0) + _WEAR_PER_STEP
                return correction, _ERROR_CONSTANT * norm(correction) / allowed
            if not moved < min(last, 1e-3 * size):
                break
            last = moved
        return correction, math.inf

    def _resize(self, factor: float) -> None:
        resampled = _DIFFERENCING @ _basis(-factor * _K)
        self._differences = np.triu(resampled) @ self._differences
        self._h *= factor
        self._errors = []


def _step_factor(error: float) -> float:
    """Return the factor on the step that would bring this error well within what is allowed."""
    return float(0.8 * max(error, 1e-10) ** (-1 / (_ORDER + 1)))
