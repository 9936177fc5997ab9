"""From a router's output, or a pixel head's evidence, to a probability."""

from pydantic import Field

from everseg_cascade.ops import Array, namespace, sigmoid
from everseg_core.base_model import ImmutableModel


class Calibration(ImmutableModel):
    """The constants that map a router's output to a score between 0 and 1."""

    centre: float
    slope: float = Field(gt=0)

    def score(self, output: float) -> float:
        return float(calibrated(output, self.centre, self.slope))


def calibrated(outputs: Array, centre: Array, slope: Array) -> Array:
    """Scores from 0 to 1. In float64 none is exactly 0, so a threshold of 0 routes every class."""
    logits = (outputs - centre) * slope
    return sigmoid(namespace(logits).clip(logits, -700.0, None))
