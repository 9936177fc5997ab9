"""The methods that a run compares. The command line imports this, so it stays light."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from everseg_core.errors import ParameterError
from everseg_registry.learn_options import KbkPart


class Method(StrEnum):
    DEFAULT = "default"
    KBK = "kbk"
    FINETUNE = "finetune"
    """KBK without any of its parts."""
    JOINT = "joint"
    """KBK on all classes in one step."""


@dataclass(frozen=True)
class Variant:
    method: Method
    without: tuple[KbkPart, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.method} without {', '.join(self.without)}" if self.without else self.method


def variants_of(
    methods: Sequence[Method], without: Sequence[KbkPart] = (), *, ablation: bool = False
) -> list[Variant]:
    """An `ablation` adds the paper's: KBK with ever fewer parts, down to fine-tuning."""
    if (without or ablation) and Method.KBK not in methods:
        raise ParameterError("--without and --ablation are for --method kbk")
    parts = tuple(KbkPart)
    off = tuple(part for part in parts if part in without)
    variants = [Variant(method, off if method is Method.KBK else ()) for method in methods]
    if ablation:
        variants += [Variant(Method.KBK, parts[kept:]) for kept in range(len(parts), 0, -1)]
        variants.append(Variant(Method.FINETUNE))
    return list(dict.fromkeys(variants))
