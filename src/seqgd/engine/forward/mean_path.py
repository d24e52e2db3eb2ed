"""This module finds the mean path of a drawn order, and how far a seed's own path is from it.

Let δ_m be the displacement of a stage on task m, δ their sum, and H_m = ηK ∇²L_m. The mean path,
and the covariance Q of what one cycle adds to it, are to second order

    random      dw/dJ = δ(w − δ/2M)          Q = Σ δ_m δ_mᵀ − δδᵀ/M
    shuffled    dw/dJ = Σ δ_m(w − δ_m/2)     Q = (Σ_{p<q} c_pq c_pqᵀ + Σ_p r_p r_pᵀ)/12

with c_pq = H_q δ_p − H_p δ_q and r_p = Σ_q c_pq. The draws that were not stepped leave a covariance
P and, since the pulls are not linear in w, a bias b. With H = Σ H_m:

    dP/dJ = −HP − PH + Q          db/dJ = −Hb + ηK Σ (E[p] − p) z

The spread, √(trace P + ‖b‖²), is the root mean square distance from the mean path to a seed's own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.special import exprel

from seqgd.engine.forward.cycle import CycleMap
from seqgd.engine.forward.integration import Inexact
from seqgd.engine.forward.margins import SplitRows
from seqgd.engine.objectives.local import LocalObjective
from seqgd.engine.plan import Plan
from seqgd.utils.arrays import Floats

MAX_STIFFNESS = 1.5
"""The switch waits until λ_max(H) is below this, where seeds kept within 1.5 spreads."""
NOISY = "the draws move the weights too far for a mean path to describe them"

_MAX_LATER_STIFFNESS, _MAX_LOSS_SPREAD = 2.0, 0.5
"""The path is refused if λ_max(H), or the relative spread of the loss, later passes its limit."""
_INTERVAL = math.log(10) / 9.5
"""H and Q are held fixed over a stretch of ln J that is at most this long."""


class MeanMap(CycleMap):
    """In this map, `displacement` gives dw/dJ on the mean path."""

    stride = 2.0**-10
    """This is short enough for a difference to be a derivative, to far within the spread."""

    def __init__(self, plan: Plan, tasks: Sequence[LocalObjective]) -> None:
        super().__init__(plan, tasks, None)
        self._shuffled = plan.order.kind == "shuffled"

    def displacement(self, w: Floats) -> Floats:
        deltas = self._stages(w)
        lags = deltas if self._shuffled else [deltas.mean(axis=0)] * len(deltas)
        return np.add.reduce([self.stage(m, w - lag / 2) for m, lag in enumerate(lags)])  # type: ignore[no-any-return]

    def contraction(self, w: Floats) -> Floats:
        return self.stage_length * sum((rows.hessian(w) for rows in self.rows), np.zeros(1))

    def stiffness(self, weights: Floats) -> float:
        """Return λ_max(H), which is how much of a perturbation one cycle can undo."""
        with np.errstate(all="ignore"):
            H = self.contraction(self.span.coordinates(weights))
        return float(np.linalg.eigvalsh(H)[-1]) if np.isfinite(H).all() else math.inf

    def spreads(
        self, cycles: Sequence[int], path: Mapping[float, Floats], pause: Callable[[], None]
    ) -> list[list[float]]:
        """Return `ForwardReport.spreads` for the `cycles` after the first, or raise `Inexact`.

        `path` holds the mean path at the middle of each of their `intervals`. In H's eigenbasis
        both equations are solved exactly over one.
        """
        size, found = len(next(iter(path.values()))), []
        covariance, bias = np.zeros((size, size)), np.zeros(size)
        for first, last in pairwise(cycles):
            for middle, length in intervals(first, last):
                pause()
                w = path[middle]
                H, Q, excursions = self._coefficients(w)
                rates, V = np.linalg.eigh(H)
                x = length * rates.clip(0)
                both = x[:, None] + x
                P = np.exp(-both) * (V.T @ covariance @ V) + length * exprel(-both) * (V.T @ Q @ V)
                covariance = V @ P @ V.T
                push = self._mean_extra_displacement(w, covariance + excursions)
                bias = V @ (np.exp(-x) * (bias @ V) + length * exprel(-x) * (push @ V))
                loss_spread = self._loss_spread(w, H, covariance, bias)
                if not (rates[-1] <= _MAX_LATER_STIFFNESS and loss_spread <= _MAX_LOSS_SPREAD):
                    raise Inexact(first, last, NOISY)
            weight_spread = math.sqrt(max(np.trace(covariance), 0.0) + bias @ bias)
            # Third-order terms put the path out by about Σ 1/J² cycles, which the loss can show.
            found.append(
                [float(last), weight_spread, math.hypot(loss_spread, 1 / (cycles[0] * last))]
            )
        return found

    def _stages(self, w: Floats) -> Floats:
        return np.array([self.stage(task, w) for task in range(len(self.rows))])

    def _coefficients(self, w: Floats) -> tuple[Floats, Floats, Floats | float]:
        """Return H, Q, and the covariance of the excursions within a cycle that P leaves out."""
        deltas = self._stages(w)
        centred = deltas - deltas.mean(axis=0)
        scatter = centred.T @ centred
        if not self._shuffled:
            return self.contraction(w), scatter, 0.0
        H, Q, bends = np.zeros_like(scatter), np.zeros_like(scatter), []
        for rows in self.rows:
            own = self.stage_length * rows.hessian(w)
            H += own
            bends.append(deltas @ own)
        for p, own in enumerate(bends):
            swaps = np.array([other[p] for other in bends]) - own
            total = swaps.sum(axis=0)
            Q += swaps.T @ swaps / 2 + np.outer(total, total)
        return H, Q / 12, scatter / 6

    def _mean_extra_displacement(self, w: Floats, covariance: Floats) -> Floats:
        total = np.zeros_like(w)
        for rows in self.rows:
            assert not isinstance(rows, SplitRows)
            total += rows.combine(rows.mean_extra_pulls(w, covariance))
        return self.stage_length * total

    def _loss_spread(self, w: Floats, H: Floats, covariance: Floats, bias: Floats) -> float:
        """Return the root mean square of (g·e + eᵀ∇²L e/2) / L, for Gaussian e of mean `bias`."""
        margins = [(rows, rows.margins(w)) for rows in self.rows]
        loss = sum(rows.loss(each) for rows, each in margins) or 1.0
        slope = -sum((rows.combine(rows.pulls(each)) for rows, each in margins), 0 * w) / loss
        curved = H / (self.stage_length * loss) @ covariance
        variance = slope @ covariance @ slope + np.vdot(curved, curved.T) / 2
        return math.sqrt(max(variance, 0.0) + (slope @ bias + np.trace(curved) / 2) ** 2)


def intervals(first: int, last: int) -> list[tuple[float, float]]:
    """Divide a stretch of cycles into parts, and return the geometric middle and length of each."""
    whole = math.log1p((last - first) / first)
    count = math.ceil(whole / _INTERVAL)
    starts = (first * math.exp(whole * part / count) for part in range(count))
    return [(at * math.exp(whole / count / 2), at * math.expm1(whole / count)) for at in starts]
