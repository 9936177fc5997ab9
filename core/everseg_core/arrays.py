"""Array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]
Field = Floats | Halves
"""(rows, columns) of values that span a photo. One as large as the photo is kept in halves."""


Points = NDArray[np.float64]
"""(count, 2): x and y."""
