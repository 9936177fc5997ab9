"""From a router's output, or a pixel head's evidence, to a probability."""

import math

from pydantic import Field

from everseg_cascade.graphs import Value
from everseg_core.base_model import ImmutableModel


class Calibration(ImmutableModel):
    """The constants that map a router's output to a score between 0 and 1."""

    centre: float
    slope: float = Field(gt=0)

    def score(self, output: float) -> float:
        return 1 / (1 + math.exp(min(self.slope * (self.centre - output), 700)))

    def graph(self, output: Value) -> Value:
        return ((output - self.centre) * self.slope).op("Sigmoid")
