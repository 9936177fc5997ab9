"""The values that pass between the cascade's stages."""

from dataclasses import dataclass

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.routers import Router


@dataclass(frozen=True, eq=False)
class Member:
    """A class as one release holds it. Its head stays on disk."""

    name: str
    id: int
    layer: str
    digest: str
    file: ClassFile
    router: Router

    @property
    def has_head(self) -> bool:
        return self.file.card.head_kind is not None


@dataclass(frozen=True, eq=False)
class Claim:
    """What a routed class says about an image, on its own."""

    member: Member
    score: float
    logits: Floats
    """(patches,), from its head."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """A claim after the other classes of its layer have had their say."""

    claim: Claim
    confidence: float
    present: bool
    logits: Floats
    """(patches,): the class still claims a patch above zero."""
    rank: Floats
    """(patches,): among several claimants, the highest takes the pixel."""
