"""Reference statistics: what patches of ordinary photos look like to a backbone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from everseg_cascade.arrays import Floats, unit


@dataclass(frozen=True, eq=False)
class Reference:
    mean: Floats
    covariance: Floats
