"""The moments of each label's rows in a survey, which Newton's method and class weights need.

They are kept by label and not by class, since `positive` may group labels when the relay starts.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqgd.data.moments import Moments
from seqgd.store.archive import Archive
from seqgd.utils.arrays import Floats, Ints, Matrix
from seqgd.utils.documents import require

MAX_NUMBERS = 25_000_000
"""A survey holds at most this many second moments for all its labels together."""


def moments_of(E: Matrix, weights: Floats | None, *, full: bool) -> Moments:
    """Return what `Moments.of` does, except that sparse rows can give the `full` matrix too."""
    moments = Moments.of(E, full=full and isinstance(E, np.ndarray), weights=weights)
    if isinstance(E, np.ndarray) or not full:
        return moments
    # This difference may lose digits, which does no harm. Sparse rows are never centred, so their
    # σ_max adds the same term back, and their scaling reads only the diagonal.
    with np.errstate(over="ignore", invalid="ignore"):
        products = E.T @ (E if weights is None else E.multiply(weights[:, None]))
        scatter = products.toarray() - moments.count * np.outer(moments.mean, moments.mean)
    np.fill_diagonal(scatter, moments.scatter)
    return replace(moments, scatter=scatter)


def by_label(E: Matrix, codes: Ints, weights: Floats | None, *, full: bool) -> tuple[Moments, ...]:
    """Return each label's moments, in the order of the codes.

    Past `MAX_NUMBERS` they have only diagonals, and if those are too many, none is returned.
    """
    counts, width = np.bincount(codes), E.shape[1]
    if len(counts) * width > MAX_NUMBERS:
        return ()
    full = full and len(counts) * width**2 <= 2 * MAX_NUMBERS  # Only a triangle is stored.
    return tuple(
        moments_of(E[rows], None if weights is None else weights[rows], full=full)
        for rows in rows_by_label(codes)
    )


def rows_by_label(codes: Ints) -> list[Ints]:
    """Return the numbers of each label's rows, in the order of the codes."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def diagonal_only(moments: Moments) -> Moments:
    """Return the moments without the cross-products of different columns."""
    if moments.scatter.ndim == 1:
        return moments
    return replace(moments, scatter=moments.scatter.diagonal().copy())


def to_arrays(parts: Sequence[Moments]) -> dict[str, Floats]:
    """Return the labels' moments as arrays of a survey. Release 1.0 ignores them."""
    if not parts:
        return {}
    second = "label_triangles" if parts[0].scatter.ndim == 2 else "label_diagonals"
    return {
        "label_masses": np.array([part.count for part in parts], dtype=float),
        "label_means": np.array([part.mean for part in parts]),
        second: np.array([packed(part.scatter) for part in parts]),
    }


def from_arrays(archive: Archive, labels: int, width: int) -> tuple[Moments, ...]:
    if "label_means" not in archive.arrays:
        return ()
    masses = archive.floats("label_masses", (labels,))
    require(bool(masses.min() > 0), "its weights are wrong")
    if "label_diagonals" in archive.arrays:
        scatters = list(archive.floats("label_diagonals", (labels, width)))
    else:
        triangles = archive.floats("label_triangles", (labels, width * (width + 1) // 2))
        scatters = [unpacked(triangle, width) for triangle in triangles]
    means = archive.floats("label_means", (labels, width))
    return tuple(map(Moments, masses.tolist(), means, scatters))


def packed(scatter: Floats) -> Floats:
    """Return a symmetric matrix's lower triangle, row by row, or a diagonal as it is."""
    return scatter if scatter.ndim == 1 else scatter[np.tri(len(scatter), dtype=bool)]


def unpacked(triangle: Floats, width: int) -> Floats:
    scatter, lower = np.empty((width, width)), np.tri(width, dtype=bool)
    scatter[lower] = scatter.T[lower] = triangle
    return scatter
