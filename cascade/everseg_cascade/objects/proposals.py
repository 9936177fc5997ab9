"""Proposals for the objects within one class's mask, and what a ranker is told about each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from everseg_cascade.masks.parts import box_of, grown, only, overlap, parts_of, points_in
from everseg_cascade.networks.refiner import (
    MASK_GRID,
    Candidates,
    Decoder,
    LazyCandidates,
    Point,
    Prompt,
)
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats, Ints

MAX_POINTS = 14
"""Prompts by a point, in one look. Up to `MAX_PARTS` boxes come on top."""
_POINT_SPACING = 5
_VOTES, _GOOD, _SAME = 2, 0.7, 0.8
"""So many prompts agree about an object if each gives a mask of this quality, with this IoU."""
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


@dataclass(eq=False)
class _Object:
    mask: Bools
    boxes: int
    points: list[int] = field(default_factory=list)
    """The indices of those that gave it."""

    @property
    def votes(self) -> int:
        return self.boxes + len(self.points)


def propose(
    logits: Floats, decoder: Callable[[], Decoder], aspect: float, points: int = MAX_POINTS
) -> Proposals | None:
    """`logits` are the class's, on `MASK_GRID`. `aspect` is the photo's width over its height."""
    claimed = logits > 0
    parts = parts_of(claimed)
    found: list[tuple[int, float, Floats]] = []
    places = points_in(claimed, points, _POINT_SPACING)
    prompts = [Prompt(box_of(part)) for part in parts] + [Prompt(points=[one]) for one in places]
    asked = decoder()(prompts) if prompts else []
    boxed = [answer() for answer in asked[: len(parts)]]
    for answer in _answers(places, asked[len(parts) :], boxed):
        found += [(kind, answer.quality[kind], answer.logits[kind]) for kind in (1, 2, 3)]
    for part, answer in zip(parts, boxed, strict=True):
        alone = only(logits, grown(part, 1))
        found.append((_PART, answer.quality[0], alone))
        found.append((_REFINED_PART, answer.quality[0], alone + answer.logits[0].clip(-4, 4) * 2))
    cores = parts_of(logits > _CORE_LOGIT)
    if len(cores) > len(parts):
        found += [(_CORE, 0, only(logits, grown(core, 2))) for core in cores]

    def is_plausible(proposal: Floats) -> bool:
        inside = np.count_nonzero((mask := proposal > 0) & claimed)
        return bool(inside >= max(_MIN_CELLS, _MIN_SHARE_CLAIMED * np.count_nonzero(mask)))

    if not (found := [one for one in found if is_plausible(one[2])]):
        return None
    kinds, quality, fields = map(np.array, zip(*found, strict=True))
    return _described(fields.astype(np.float32), kinds, quality, logits, parts or [claimed], aspect)


def _answers(
    points: Sequence[Point], asked: Sequence[LazyCandidates], boxed: Sequence[Candidates]
) -> list[Candidates]:
    """One for each point. On an object that earlier prompts agree about, its own is not read.

    It gets the nearest answer that was read, since rankers count the proposals that agree.
    """
    answers: list[Candidates] = []
    objects = [_Object(answer.logits[0] > 0, 1) for answer in boxed]
    for point, own_answer in zip(points, asked, strict=True):
        cell = int(point[1] * MASK_GRID[0]), int(point[0] * MASK_GRID[1])
        settled = (one for one in objects if one.mask[cell] and one.votes >= _VOTES)
        if earlier := [index for one in settled for index in one.points]:
            answers.append(answers[min(earlier, key=lambda at: math.dist(points[at], point))])
            continue
        answer = own_answer()
        if len(good := answer.logits[1:][answer.quality[1:] > _GOOD] > 0):
            if not (same := [one for one in objects if overlap(good, one.mask).max() > _SAME]):
                objects += (same := [_Object(good[good.sum((1, 2)).argmax()], 0)])
            for one in same:
                one.points.append(len(answers))
        answers.append(answer)
    return answers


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
