"""Names for the array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]

Matrix: TypeAlias = Any
"""A matrix is rows × columns: a C-ordered array of floats, or a canonical float64 `csr_array`."""
