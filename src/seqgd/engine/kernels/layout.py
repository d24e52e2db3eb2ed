"""The constants and array layouts that the kernels share with their callers.

This module does not import Numba, so a run that needs no kernel does not wait for it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgd.utils.arrays import Floats

LANES = 8
"""A vector of `kernels.vectors` holds this many numbers."""

LABEL, WEIGHT = 0, 1
"""These are the two rows of `labels`. A label is ±1, or past two classes the class's number."""

MAX_WEIGHT = 1e150
"""A weight beyond this has diverged: its square is about to overflow."""


def padded(count: int) -> int:
    """Round `count` up to a whole number of vectors."""
    return count + -count % LANES


def aligned_zeros(rows: int, columns: int) -> Floats:
    """Return zeros that start on a cache line, since a load that straddles two lines is slower."""
    room = np.zeros(rows * columns + LANES)
    return np.ndarray((rows, columns), float, room, -room.ctypes.data % 64)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a plain view of `array` that cannot be written to."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
