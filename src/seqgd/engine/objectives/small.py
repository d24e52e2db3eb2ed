"""The logistic loss in NumPy, for tasks that are too small to be worth waiting for Numba."""

import numpy as np

from seqgd.engine.objectives.base import Measure, Sums
from seqgd.engine.objectives.local import LocalObjective
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.blocks import weighted_sums


class SmallObjective(LocalObjective):
    """The cross-entropy of any number of classes. Two classes have just one score for a row."""

    def gradient(self, w: Floats) -> Floats:
        return self.loss_and_gradient(w)[1]

    def loss_and_gradient(self, w: Floats) -> Sums:
        losses, slopes = cross_entropy(self.scores(w), self.targets)
        if self.row_weights is not None:
            slopes *= self.row_weights
        return self._weighed(losses).sum(), weighted_sums(self.X, slopes.T, self.intercept)

    def measure(self, w: Floats, delta: Floats | None = None) -> Measure:
        scores, counts = self.scores(w), self.counts()
        losses, slopes = cross_entropy(scores, self.targets)
        rise = 0.0
        if delta is not None and delta.any():
            # For small moves d, the earlier loss less this one is log1p(Σ_c p_c expm1(d_y − d_c)).
            moves = self.scores(delta)
            gains = self._margins(moves, own=0.0)
            rises = -np.log1p((np.abs(slopes) * np.expm1(gains.clip(-1, 1))).sum(axis=0))
            if (far := np.abs(gains).max(axis=0) > 1).any():
                earlier, _ = cross_entropy(scores - moves, self.targets)
                rises = np.where(far, losses - earlier, rises)
            rise = float(counts @ rises)
        predicted = scores[0] >= 0 if len(w) == 1 else scores.argmax(axis=0)
        least = self._margins(scores, own=np.inf).min(axis=0)[counts > 0].min(initial=np.inf)
        correct = counts @ (predicted == self.targets)
        return Measure(float(counts @ losses), rise, float(correct), float(least))

    def _margins(self, scores: Floats, own: float) -> Floats:
        """Return the true class's score less each other class's. Its own entry is `own`."""
        if len(scores) == 1:
            return np.asarray((2.0 * self.targets - 1.0) * scores)
        true = self.targets, np.arange(self.rows)
        margins: Floats = scores[true] - scores
        margins[true] = own
        return margins


def cross_entropy(scores: Floats, targets: Ints) -> tuple[Floats, Floats]:
    """Return each row's loss, and its derivatives by the `scores`, which are outputs × rows."""
    if len(scores) == 1:
        signs = 2.0 * targets - 1.0
        margins = signs * scores[0]
        power = np.exp(-np.abs(margins))
        pulls = np.where(margins > 0, power, 1.0) / (1 + power)
        return np.log1p(power) - np.minimum(margins, 0), -(signs * pulls)[None]
    true = targets, np.arange(len(targets))
    scores = scores - scores.max(axis=0)
    slopes = np.exp(scores)
    own, slopes[true] = slopes[true], 0.0
    others = slopes.sum(axis=0)  # 1 − p would round to zero long before this does.
    slopes[true] = -others
    slopes /= own + others
    return np.log1p(own - 1 + others) - scores[true], slopes
