"""Makes one state from several copies, in which different tasks have had their stages."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from seqgd.engine.solvers.newton.coordinates import Coordinates
from seqgd.engine.solvers.newton.layout import STACKED, TASK_MATRICES
from seqgd.engine.state import NamedArrays
from seqgd.utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class Contribution:
    """All that one task has left in a state. It depends on that task's rows alone."""

    entries: dict[str, Floats]
    """The task's entry of each stacked array. Its `visited` is only 0 or 1."""
    matrices: dict[str, Floats]
    groups: Floats | None
    """The record of the one-label groups whose rows the task's sums leave out."""

    @classmethod
    def of(cls, arrays: NamedArrays, task: int) -> Self:
        entries = {name: np.array(arrays[name][task]) for name in STACKED if name in arrays}
        entries["visited"] = np.sign(entries["visited"])
        names = [f"{name}_{task}" for name in TASK_MATRICES]
        matrices = {name: arrays[name].copy() for name in names if name in arrays}
        return cls(entries, matrices, arrays.get("groups"))

    @cached_property
    def digest(self) -> str:
        """A hash of the content, by which to choose between two contributions of the same age."""
        digest = hashlib.sha256()
        for name, array in (self.entries | self.matrices).items():
            if array.any():  # An optional array that a copy lacks stands for zeros.
                digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()


def gathered(parts: Sequence[Contribution], visits: Sequence[int]) -> dict[str, Floats]:
    """Return the arrays that hold one contribution for each task.

    The tasks' last stages are renumbered as the latest of all, with the most visited task last.
    """
    arrays = {name: matrix for part in parts for name, matrix in part.matrices.items()}
    for name in STACKED:
        if any(name in part.entries for part in parts):
            arrays[name] = np.array([part.entries.get(name, 0.0) for part in parts])
    if records := [part.groups for part in parts if part.groups is not None]:
        # If some task's rows have refuted a group, the sums that left its rows out are void.
        arrays["groups"] = np.min(records, axis=0)
        void = np.array([(record != arrays["groups"]).any() for record in records])
        arrays["visited"][void] = 0.0
        arrays["provisional"] = np.maximum(arrays.get("provisional", 0.0), void)
    in_order = [task for task in np.argsort(visits, kind="stable") if arrays["visited"][task]]
    arrays["visited"][in_order] = sum(visits) - np.arange(len(in_order))[::-1]
    return arrays


def minimum(coordinates: Coordinates, w: Floats, hessian: Floats, gradient: Floats) -> Floats:
    """Return the minimum of a quadratic plus the penalty, given its `gradient` at w.

    Nearly separated tasks leave almost no curvature, so as in a stage, the move may not change the
    scores by more than ten times their size.
    """
    lower = coordinates.safe_factor(hessian)
    step = -coordinates.solve(lower, gradient + coordinates.penalised(w))
    room = 100 * (coordinates.size(w) + sum(coordinates.plan.masses))
    return np.asarray(w + np.sqrt(room / max(coordinates.size(step), room)) * step)
