"""Proposals for the objects within one class's mask, and what a ranker is told about each."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from everseg_cascade.arrays import Bools, Floats, Ints, sigmoid
from everseg_cascade.masks.parts import box_of, grown, only, parts_of, points_in
from everseg_cascade.networks.refiner import Decoder, Prompt

MAX_POINTS = 20
"""Prompts by a point, in one look. Up to `MAX_PARTS` boxes come on top."""
_POINT_SPACING = 5
_CORE_LOGIT = 3
_MIN_CELLS = 4
_MIN_SHARE_CLAIMED = 0.3
_PART, _CORE, _REFINED_PART = 4, 5, 6
"""Kinds of proposal. Those from 1 to 3 are the refiner's three answers to a point."""


@dataclass(frozen=True, eq=False)
class Proposals:
    logits: Floats
    """(count, *MASK_GRID)"""
    inputs: Floats
    """(count, INPUT_COUNT)"""
    nesting: Floats
    """(count, count): the overlap of two, as a share of the smaller."""


def propose(
    logits: Floats, decoder: Callable[[], Decoder], aspect: float, points: int = MAX_POINTS
) -> Proposals | None:
    """`logits` are the class's, on `MASK_GRID`. `aspect` is the photo's width over its height."""
    claimed = logits > 0
    parts = parts_of(claimed)
    found: list[tuple[int, float, Floats]] = []
    for point in points_in(claimed, points, _POINT_SPACING):
        answer = decoder()(Prompt(points=[point]))
        found += [(kind, answer.quality[kind], answer.logits[kind]) for kind in (1, 2, 3)]
    for part in parts:
        alone, answer = only(logits, grown(part, 1)), decoder()(Prompt(box_of(part)))
        found.append((_PART, answer.quality[0], alone))
        found.append((_REFINED_PART, answer.quality[0], alone + answer.logits[0].clip(-4, 4) * 2))
    cores = parts_of(logits > _CORE_LOGIT)
    if len(cores) > len(parts):
        found += [(_CORE, 0, only(logits, grown(core, 2))) for core in cores]

    def is_plausible(field: Floats) -> bool:
        inside = np.count_nonzero((mask := field > 0) & claimed)
        return bool(inside >= max(_MIN_CELLS, _MIN_SHARE_CLAIMED * np.count_nonzero(mask)))

    if not (found := [one for one in found if is_plausible(one[2])]):
        return None
    kinds, quality, fields = map(np.array, zip(*found, strict=True))
    return _described(fields.astype(np.float32), kinds, quality, logits, parts or [claimed], aspect)


def _described(
    fields: Floats, kinds: Ints, quality: Floats, logits: Floats, parts: list[Bools], aspect: float
) -> Proposals:
    masks = fields > 0
    # Sums of zeros and ones are exact in any order, so no bit depends on a matrix's shape.
    flat = masks.reshape(len(masks), -1).astype(np.float32)
    shared, areas = flat @ flat.T, flat.sum(1)
    ious = shared / (areas + areas[:, None] - shared)
    belief = sigmoid(logits)
    inside = (flat * belief.ravel()).sum(1) / areas
    stability = np.count_nonzero(fields > 1, (1, 2)) / np.count_nonzero(fields > -1, (1, 2))

    wholes = np.reshape(parts, (len(parts), -1)).astype(np.float32)
    in_parts = flat @ wholes.T
    part_ious = in_parts / (areas[:, None] + wholes.sum(1) - in_parts)

    # How good each looks alone. A container or content that looks better speaks against another.
    merit = np.where(kinds < _PART, quality * stability * inside, 0)
    differs = ious < 0.8
    containers = differs & (shared > 0.85 * areas[:, None])
    contents = differs & (shared > 0.85 * areas) & (areas > 0.15 * areas[:, None])
    apart = shared < 0.2 * np.minimum(areas, areas[:, None])
    best_content = (contents * merit).argmax(1)
    columns = [
        kinds,
        kinds >= _PART,
        quality,
        stability,
        inside,
        (flat * (logits > 0).ravel()).sum(1) / areas,
        part_ious.max(1),
        (in_parts / wholes.sum(1)).max(1),
        np.log(areas / flat.shape[1]),
        areas / np.count_nonzero(logits > 0),
        (~differs).sum(1),
        (~differs).sum(1) / (~apart).sum(1),
        (~differs * merit).max(1),
        (containers * merit).max(1),
        (containers * merit * ious).max(1),
        (contents * merit).max(1),
        (contents * apart[best_content] * merit).max(1),
        (contents & (kinds == 3)).sum(1) / np.maximum(contents.sum(1), 1),
        (~differs & (kinds == 3)).sum(1) / (~differs).sum(1),
        *np.array([_shape(mask, belief, aspect) for mask in masks]).T,
    ]
    nesting = shared / np.minimum(areas, areas[:, None])
    return Proposals(fields, np.stack(columns, 1).astype(np.float32), nesting)


def _shape(mask: Bools, belief: Floats, aspect: float) -> tuple[float, ...]:
    """The belief in a ring around it; its aspect, fill, raggedness and pieces, and its largest."""
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    _, _, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    pieces, ring = stats[1:, cv2.CC_STAT_AREA], belief[grown(mask, 2) & ~mask]
    area = int(pieces.sum())
    return (
        float(ring.sum()) / max(len(ring), 1),
        math.log(aspect * width / height),
        area / (width * height),
        len(ring) / math.sqrt(area),
        math.log(len(pieces)),
        int(pieces.max()) / area,
    )


def suppress_overlaps(scores: Floats, nesting: Floats) -> list[int]:
    """Best first, without any that overlaps a better one by half of the smaller."""
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not (nesting[index, kept] >= 0.5).any():
            kept.append(index)
    return kept
