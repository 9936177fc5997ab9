"""From predictions to each class's mask at the photo's own size."""

from collections.abc import Sequence

from everseg_cascade.classes.loaded import Wanted
from everseg_cascade.classes.predictions import Layers, Prediction
from everseg_cascade.inference import Inference
from everseg_cascade.masks.fusion import ranks_of, rule_of
from everseg_cascade.masks.upsample import upsample, upsample_alone
from everseg_core.answers import Segment
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_core.options import Fusion


def fuse(layers: Layers, fusion: Fusion, wanted: Wanted, inference: Inference) -> list[Segment]:
    """The wanted classes that keep any pixel, by falling confidence."""
    with inference.timed("upsample"):
        segments = [
            Segment(
                label=one.output.member.name,
                id=one.output.member.id,
                layer=one.output.member.layer,
                score=one.output.score,
                confidence=one.confidence,
                scale=one.output.maps.scale if one.output.maps else None,
                area=area,
                bbox=rle.bbox(),
                rle=rle,
            )
            for layer in layers
            for one, rle in zip(layer, fused_masks(layer, inference.size, fusion), strict=True)
            if wanted(one.output.member) and (area := rle.area())
        ]
    return sorted(segments, key=lambda segment: -segment.confidence)


def fused_masks(layer: Sequence[Prediction], size: Size, fusion: Fusion) -> list[Rle]:
    logits = [prediction.logits for prediction in layer]
    if fusion is Fusion.NONE or (fusion is Fusion.ARBITER and len(layer) == 1):
        return [upsample_alone(one, size) for one in logits]
    return upsample(logits, ranks_of(layer, fusion), size, rule_of(fusion))
