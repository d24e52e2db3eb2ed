"""Classifiers made of class means. One pass over the tasks, in any order, gives the same model."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from seqgd.comparison.methods import QUICK_WORK, TOO_LARGE, LeftOut
from seqgd.comparison.references import Reference
from seqgd.engine.objectives.local import LocalObjective
from seqgd.training.workload import Workload
from seqgd.utils.arrays import Floats
from seqgd.utils.blocks import weighted_sums

_SHRINKAGE = 1e-4
_MAX_COLUMNS = 5_000
_ROWS_AT_ONCE = 2_048


def nearest_mean(work: Workload) -> Reference:
    """The nearest class mean (Mensink, Verbeek, Perronnin and Csurka, 2013): x·μ − ‖μ‖²/2."""
    means = _class_means(work)
    return Reference("nearest_mean", _weights(means, means), numbers_kept=means.size + len(means))


def streaming_lda(work: Workload, thorough: bool) -> Reference:
    """Streaming LDA (Hayes and Kanan, 2020): x·Λμ − μ·Λμ/2, with Λ = ((1 − ε) Σ + ε I)⁻¹.

    Σ is the exact covariance within the classes, which their running update approximates.
    """
    plan, width = work.plan, work.plan.encoding.width
    if width > _MAX_COLUMNS:
        raise LeftOut(f"takes at most {_MAX_COLUMNS:,} columns")
    if sum(plan.rows) * width**2 > QUICK_WORK and not thorough:
        raise LeftOut(TOO_LARGE)
    means = _class_means(work)
    scatter = reduce(np.add, (part for task in _tasks(work) for part in _scatters(task, means)))
    shrunk = (1 - _SHRINKAGE) * scatter / sum(plan.masses) + _SHRINKAGE * np.eye(width)
    # In large units the shrinkage is lost to rounding, and dependent columns stay so.
    sizes = np.sqrt(shrunk.diagonal())
    coef = means / sizes @ np.linalg.pinv(shrunk / sizes / sizes[:, None], hermitian=True) / sizes
    kept = means.size + len(means) + width**2
    return Reference("streaming_lda", _weights(coef, means), numbers_kept=kept)


def _tasks(work: Workload) -> list[LocalObjective]:
    return [task for task in work.objectives if isinstance(task, LocalObjective)]


def _class_means(work: Workload) -> Floats:
    """Return each class's mean row, as classes × features."""
    classes = np.arange(len(work.plan.classes.values))
    sums = reduce(
        np.add,
        (
            weighted_sums(it.X, (it.targets[:, None] == classes) * it.counts()[:, None], True)
            for it in _tasks(work)
        ),
    )
    if len(classes) < 2 or not sums[:, -1].all():
        raise LeftOut("needs rows of every class")
    return np.asarray(sums[:, :-1] / sums[:, -1:])


def _scatters(task: LocalObjective, means: Floats) -> Iterator[Floats]:
    roots = np.sqrt(task.counts())[:, None]
    for first in range(0, task.rows, _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        rows = task.X[part] if task.dense else task.X[part].toarray()
        centred = (rows - means[task.targets[part]]) * roots[part]
        yield centred.T @ centred


def _weights(coef: Floats, means: Floats) -> Floats:
    """Return the weights, with the intercept last.

    Two classes have one row of weights, which gives the second's score less the first's.
    """
    if len(means) == 2:
        coef, means = coef[1:] - coef[:1], means.sum(axis=0, keepdims=True)
    return np.column_stack([coef, -(coef * means).sum(axis=1) / 2])
