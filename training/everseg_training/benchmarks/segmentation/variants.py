"""What a run compares: methods, their fusions and their ablations."""

from collections.abc import Sequence
from enum import StrEnum

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.options import Fusion

LOOSE = "loose"
"""An oracle fusion: a contested pixel goes to its true class. It reads labels, so is not served."""

FUSIONS = (*(fusion.value for fusion in Fusion if fusion is not Fusion.NONE), LOOSE)


class SegmentationMethod(StrEnum):
    DEFAULT = "default"
    COGCAS = "cogcas"
    FINETUNE = "finetune"
    JOINT = "joint"


class Ablation(StrEnum):
    NO_ROUTER = "no-router"
    TRUE_ROUTER = "true-router"
    NO_NEAR_OOD = "no-near-ood"


_USUAL_FUSION = {
    SegmentationMethod.DEFAULT: Fusion.ARBITER.value,
    SegmentationMethod.COGCAS: Fusion.DISTRIBUTED.value,
}


class Variant(ImmutableModel):
    method: SegmentationMethod
    fusion: str | None = None
    """None for the methods with one shared head."""
    ablation: Ablation | None = None

    @property
    def label(self) -> str:
        fusion = None if self.fusion == _USUAL_FUSION.get(self.method) else self.fusion
        return ", ".join(part for part in (self.method, fusion, self.ablation) if part)


def variants_of(
    methods: Sequence[SegmentationMethod],
    fusions: Sequence[str] = (),
    ablations: Sequence[Ablation] = (),
) -> list[Variant]:
    """Each method with each fusion, then with the first fusion and each ablation that it has."""
    for fusion in fusions:
        if fusion not in FUSIONS:
            raise ParameterError(f"unknown fusion {fusion!r}: use {', '.join(FUSIONS)}")
    if (fusions or ablations) and _USUAL_FUSION.keys().isdisjoint(methods):
        raise ParameterError("only the methods default and cogcas have fusions and ablations")
    if Ablation.NO_NEAR_OOD in ablations and SegmentationMethod.COGCAS not in methods:
        raise ParameterError(f"only the method cogcas has the ablation {Ablation.NO_NEAR_OOD}")
    variants = []
    for method in methods:
        if method not in _USUAL_FUSION:
            variants.append(Variant(method=method))
            continue
        chosen = fusions or [_USUAL_FUSION[method]]
        variants += [Variant(method=method, fusion=fusion) for fusion in chosen]
        variants += [
            Variant(method=method, fusion=chosen[0], ablation=ablation)
            for ablation in ablations
            if method is SegmentationMethod.COGCAS or ablation is not Ablation.NO_NEAR_OOD
        ]
    return list(dict.fromkeys(variants))
