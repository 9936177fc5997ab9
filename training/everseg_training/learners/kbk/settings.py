"""What can be chosen about KBK. Importing this does not load torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from everseg_cascade.errors import ParameterError


class Part(StrEnum):
    """In the order in which the paper's ablation adds them."""

    HFP = "hfp"
    URE = "ure"
    SPU = "spu"
    CGC = "cgc"


@dataclass(frozen=True)
class KbkSettings:
    hfp: bool = True
    """Without it, one linear layer reads the mean token, and nothing of it is frozen."""
    ure: bool = True
    spu: bool = True
    cgc: bool = True
    replay: int = 0
    """Images of each new class to keep for all later steps, as pooled features."""
    seed: int = 0
    blocks: int = 1
    epochs: int = 3
    min_images: int = 1000
    """Counting repeats: a small dataset gets more epochs."""
    batch: int = 64
    embedding_rate: float = 3e-4
    classifier_rate: float = 4e-3
    shared_rate: float = 4e-5
    decay: float = 1e-4

    @classmethod
    def without(cls, parts: Iterable[str], *, replay: int = 0, seed: int = 0) -> Self:
        off = {part.lower() for part in ([parts] if isinstance(parts, str) else parts)}
        if unknown := sorted(off.difference(Part)):
            raise ParameterError(f"KBK has no part {unknown[0]!r}; it has {', '.join(Part)}")
        if replay < 0:
            raise ParameterError("replay cannot be negative")
        hfp, ure, spu, cgc = (part not in off for part in Part)
        return cls(hfp, ure, spu, cgc, replay, seed)
