"""Array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]
Field = Floats | Halves
"""A (rows, columns) map that spans a photo. Maps at full resolution are float16."""


Points = NDArray[np.float64]
"""(count, 2): x and y."""
