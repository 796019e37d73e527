"""Names for the array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
AnyFloats = NDArray[np.floating[Any]]  # of single or double precision
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
