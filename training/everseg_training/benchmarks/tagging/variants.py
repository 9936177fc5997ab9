"""The methods that a run compares. The command line imports this, so it stays light."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from everseg_core.errors import ParameterError
from everseg_registry.learn_options import KbkPart


class TaggingMethod(StrEnum):
    DEFAULT = "default"
    KBK = "kbk"
    FINETUNE = "finetune"
    """KBK without any of its parts."""
    JOINT = "joint"
    """KBK on all classes in one step."""


@dataclass(frozen=True)
class TaggingVariant:
    method: TaggingMethod
    without: tuple[KbkPart, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.method} without {', '.join(self.without)}" if self.without else self.method


def variants_of(
    methods: Sequence[TaggingMethod], without: Sequence[KbkPart] = (), *, ablation: bool = False
) -> list[TaggingVariant]:
    """The variants to run. `ablation` adds the paper's ablation, removing KBK's parts in turn."""
    if (without or ablation) and TaggingMethod.KBK not in methods:
        raise ParameterError("--without and --ablation are for --method kbk")
    parts = tuple(KbkPart)
    off = tuple(part for part in parts if part in without)
    variants = [
        TaggingVariant(method, off if method is TaggingMethod.KBK else ()) for method in methods
    ]
    if ablation:
        variants += [
            TaggingVariant(TaggingMethod.KBK, parts[kept:]) for kept in range(len(parts), 0, -1)
        ]
        variants.append(TaggingVariant(TaggingMethod.FINETUNE))
    return list(dict.fromkeys(variants))
