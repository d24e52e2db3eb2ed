"""The accuracy of several sets of weights, from one pass over a task's rows."""

import numpy as np

from seqgd.engine.objectives.base import Objective, Sums, added
from seqgd.engine.objectives.local import LocalObjective
from seqgd.utils.arrays import Floats
from seqgd.utils.blocks import CHUNK, ranges, row_blocks
from seqgd.utils.threads import map_blocks, serial_blas


def accuracies(task: Objective, weights: Floats) -> Floats:
    """Return the task's accuracy at each of `weights`, which are sets × outputs × columns.

    It is exactly 1 where every row is right, however the sums of the rows' weights were rounded.
    """
    right, wrong = task.summed(_right_and_wrong, weights)
    return np.where(wrong == 0, 1.0, np.minimum(1.0, right / task.mass))


def _right_and_wrong(piece: LocalObjective, weights: Floats) -> Sums:
    """Return, for each set of weights, the mass of the rows that it gets right, and of the rest."""
    sets, outputs, columns = weights.shape
    X, stacked = piece.X, weights.reshape(-1, columns)

    def of_part(rows: slice) -> Sums:
        scores = stacked[:, : X.shape[1]] @ X[rows].T
        if piece.intercept:
            scores += stacked[:, -1:]
        predicted = scores >= 0 if outputs == 1 else scores.reshape(sets, outputs, -1).argmax(1)
        hits = predicted == piece.targets[rows].astype(predicted.dtype)
        if piece.row_weights is None:
            right = np.array([np.count_nonzero(each) for each in hits], dtype=float)
            return right, hits.shape[1] - right
        return hits @ piece.row_weights[rows], ~hits @ piece.row_weights[rows]

    def of_block(block: slice) -> Sums:
        # Both the scores of a part and a float64 copy of its dense rows stay small.
        width = max(len(stacked), columns if piece.dense else 1)
        return added(map(of_part, ranges(block, max(64, CHUNK // width))))

    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        return added(map_blocks(of_block, row_blocks(X, len(stacked))))
