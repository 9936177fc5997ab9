"""A sketch: a few hundred patch features that stand in for a class's images. No pixels."""

from dataclasses import dataclass

from everseg_cascade.tensors import Tensors, dequantise, quantise
from everseg_core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Sketch:
    inside: Floats
    """(count, width): patch tokens on the class."""
    outside: Floats
    """(count, width): background patch tokens from the same images."""

    @classmethod
    def load(cls, tensors: Tensors, width: int) -> "Sketch":
        return cls(
            dequantise(tensors, "sketch.inside", width),
            dequantise(tensors, "sketch.outside", width),
        )

    def tensors(self) -> Tensors:
        return {
            **quantise("sketch.inside", self.inside),
            **quantise("sketch.outside", self.outside),
        }
