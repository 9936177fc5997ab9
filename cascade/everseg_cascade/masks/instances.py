"""One class's mask as separate objects: propose, rank, and keep the best that do not overlap."""

import math
from collections.abc import Callable

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.claims import Verdict
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.images.photo import Size
from everseg_cascade.masks.outlines import outlines
from everseg_cascade.masks.proposals import propose, suppress_overlaps
from everseg_cascade.masks.rle import Rle
from everseg_cascade.masks.upsample import upsample_alone
from everseg_cascade.networks.refiner import Decoder
from everseg_cascade.results import Instance

_OUTLINE_SIDE = 1024
"""Polygons are traced at this size at most. The refiner's grid holds no finer detail."""
_OUTLINE_TOLERANCE = 0.8


def find_instances(
    verdict: Verdict,
    logits: Floats,
    decoder: Callable[[], Decoder],
    ranker: SharedRanker,
    size: Size,
    min_confidence: float | None,
) -> list[Instance]:
    """`logits` are the class's, on `MASK_GRID`."""
    member = verdict.claim.member
    if (proposals := propose(logits, decoder, size.width / size.height)) is None:
        return []
    scores = ranker.scores(proposals.inputs)
    if own := member.file.ranker():
        scores = own.scores(proposals.inputs, scores)
    cuts = (
        min_confidence,
        member.min_instance_confidence,
        verdict.confidence * float(ranker.min_confidence[0]),
    )
    cut = next(cut for cut in cuts if cut is not None)
    found = []
    for index in suppress_overlaps(scores, proposals.nesting):
        if (confidence := verdict.confidence * float(scores[index])) <= cut:
            break
        if area := (rle := upsample_alone(proposals.logits[index], size)).area():
            instance = Instance(
                label=member.name,
                id=member.id,
                layer=member.layer,
                confidence=confidence,
                area=area,
                bbox=rle.bbox(),
                rle=rle,
                polygons=_polygons(proposals.logits[index], rle, size),
            )
            found.append(instance)
    return found


def _polygons(logits: Floats, mask: Rle, size: Size) -> list[list[float]]:
    traced = size
    if max(size) > _OUTLINE_SIDE:
        traced = Size(*(math.ceil(side * _OUTLINE_SIDE / max(size)) for side in size))
        mask = upsample_alone(logits, traced)
    rings = outlines(mask, _OUTLINE_TOLERANCE)
    return [(ring * size / traced).round(2).ravel().tolist() for ring in rings]
