"""Partly separable rows: the part of the weights that settles, and the part that grows.

Within the span S of the rows that cannot be separated, the loss has a minimizer. Outside it only
the separable rows pull, so the weights grow like ln J along û: the max-margin vector of those
rows, projected off S. Ji and Telgarsky (2019) prove this of plain descent.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from seqgd.theory.projection import project, verify_optimal
from seqgd.theory.regime import Finding
from seqgd.theory.rows import SignedRows, Undecided
from seqgd.utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class Partition:
    """The rows that can be separated, and the directions in which the weights settle and grow.

    `settling` and `growing` have orthonormal columns, which together span the rows.
    """

    separable: NDArray[np.bool_]
    """Whether each row can be separated. Past two classes, this is of the lifted rows."""
    settling: Floats
    """A basis of S, the span of the rows that cannot be separated."""
    growing: Floats


def split_span(finding: Finding) -> tuple[Floats, Floats]:
    """Return orthonormal bases of S, and of the rest of the span of the rows."""
    assert finding.span is not None
    assert finding.balanced_span is not None
    whole, settling = finding.span.frame, finding.balanced_span.frame
    return settling, whole @ linalg.qr(whole.T @ settling)[0][:, settling.shape[1] :]


def drift_direction(rows: SignedRows, separable: NDArray[np.bool_], growing: Floats) -> Floats:
    """Return û, the shortest weights that give separable rows a margin of 1, and the rest 0."""
    projected, floors = rows.scaled(separable).within(growing), separable.astype(float)
    found = project(projected, floors)
    verify_optimal(projected, floors, found)
    direction = growing @ found.weights
    if np.abs(rows.times(direction)[~separable]).max() > 1e-6:
        raise Undecided("the columns differ too much in scale for float64")
    return direction
