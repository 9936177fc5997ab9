"""What can be chosen about KBK. Importing this does not load torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from everseg_registry.learn_options import KbkPart


@dataclass(frozen=True)
class KbkSettings:
    hfp: bool = True
    """Without HFP, one linear layer reads the mean token, and no row is frozen."""
    ure: bool = True
    spu: bool = True
    cgc: bool = True
    replay: int = 0
    """Images of each new class to keep for all later steps, as pooled features."""
    seed: int = 0
    blocks: int = 1
    epochs: int = 3
    min_images: int = 1000
    """The fewest images seen in a step, counting repeats: a small dataset gets more epochs."""
    batch: int = 64
    embedding_rate: float = 3e-4
    classifier_rate: float = 4e-3
    shared_rate: float = 4e-5
    decay: float = 1e-4

    @classmethod
    def without(cls, parts: Iterable[KbkPart], *, replay: int = 0, seed: int = 0) -> Self:
        off = set(parts)
        hfp, ure, spu, cgc = (part not in off for part in KbkPart)
        return cls(hfp, ure, spu, cgc, replay, seed)
