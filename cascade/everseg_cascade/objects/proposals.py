"""Proposals for the objects within one class's mask, and the ranker's inputs for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.masks.parts import box_of, grown, only, overlap, parts_of, points_in
from everseg_cascade.networks.refiner import (
    MASK_GRID,
    Candidates,
    Decoder,
    LazyCandidates,
    Prompt,
    RelativePoint,
)
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats

MAX_POINTS = 14
"""The most point prompts in one round. Up to `MAX_PARTS` box prompts are added."""
_POINT_SPACING = 5
_SETTLED_VOTES = 2
"""An object is settled once this many prompts have given its mask."""
_MIN_VOTE_QUALITY = 0.7
_MIN_VOTE_IOU = 0.8
_CORE_LOGIT = 3
_MIN_CELLS = 4
_RING = 2
_MIN_SHARE_CLAIMED = 0.3
_PART, _CORE, _REFINED_PART = 4, 5, 6
"""Kinds of proposal. Those from 1 to 3 are the refiner's three answers to a point."""


@dataclass(frozen=True, eq=False)
class Proposals:
    logits: Sequence[Floats]
    """Each on `MASK_GRID`."""
    inputs: Floats
    """(count, INPUT_COUNT)"""
    nesting: Floats
    """(count, count): the overlap of two, as a share of the smaller."""


class _Proposal(NamedTuple):
    logits: Floats
    bits: NDArray[np.uint64]
    """Its mask, packed."""
    own: tuple[float, ...]
    """The ranker's inputs that do not depend on other proposals."""


@dataclass(eq=False)
class _Object:
    mask: Bools
    boxes: int
    points: list[int] = field(default_factory=list)
    """The indices of the points whose prompts gave this mask."""

    @property
    def votes(self) -> int:
        return self.boxes + len(self.points)


def propose(
    logits: Floats, decoder: Callable[[], Decoder], aspect: float, points: int = MAX_POINTS
) -> Proposals | None:
    """Propose objects by prompting the refiner with boxes and points from the class's mask.

    `logits` are the class's, on `MASK_GRID`. `aspect` is the photo's width over its height.
    """
    claimed = logits > 0
    parts = parts_of(claimed)
    places = points_in(claimed, points, _POINT_SPACING)
    prompts = [Prompt(box_of(part)) for part in parts] + [Prompt(points=[one]) for one in places]
    asked = decoder()(prompts) if prompts else []
    boxed = [answer() for answer in asked[: len(parts)]]
    belief, answers = sigmoid(logits), _answers(places, asked[len(parts) :], boxed)

    def proposal(kind: int, quality: float, field: Floats) -> list[_Proposal]:
        """One proposal, or none if too little of it lies within the class's mask."""
        mask = field > 0
        area, inside = np.count_nonzero(mask), np.count_nonzero(mask & claimed)
        if inside < max(_MIN_CELLS, _MIN_SHARE_CLAIMED * area):
            return []
        stability = np.count_nonzero(field > 1) / np.count_nonzero(field > -1)
        own: tuple[Any, ...] = (
            kind,
            quality,
            stability,
            area,
            inside,
            *_shape_inputs(mask, belief, aspect),
        )
        return [_Proposal(field, np.packbits(mask).view(np.uint64), own)]

    by_answer = {
        key: [
            one
            for kind in (1, 2, 3)
            for one in proposal(kind, answer.quality[kind], answer.logits[kind])
        ]
        for key, answer in {id(answer): answer for answer in answers}.items()
    }
    found = [one for answer in answers for one in by_answer[id(answer)]]
    for part, answer in zip(parts, boxed, strict=True):
        alone = only(logits, grown(part, 1))
        found += proposal(_PART, answer.quality[0], alone)
        found += proposal(
            _REFINED_PART, answer.quality[0], alone + answer.logits[0].clip(-4, 4) * 2
        )
    if len(cores := parts_of(logits > _CORE_LOGIT)) > len(parts):
        found += [one for core in cores for one in proposal(_CORE, 0, only(logits, grown(core, 2)))]
    return _with_ranker_inputs(found, claimed, parts or [claimed]) if found else None


def _answers(
    points: Sequence[RelativePoint], asked: Sequence[LazyCandidates], boxed: Sequence[Candidates]
) -> list[Candidates]:
    """The refiner's candidates for each point. A point on a settled object is not decoded.

    It reuses the nearest decoded point's candidates, since rankers count the proposals that agree.
    """
    answers: list[Candidates] = []
    objects = [_Object(answer.logits[0] > 0, 1) for answer in boxed]
    for point, own_answer in zip(points, asked, strict=True):
        cell = int(point[1] * MASK_GRID[0]), int(point[0] * MASK_GRID[1])
        settled = (one for one in objects if one.mask[cell] and one.votes >= _SETTLED_VOTES)
        if earlier := [index for one in settled for index in one.points]:
            answers.append(answers[min(earlier, key=lambda at: math.dist(points[at], point))])
            continue
        answer = own_answer()
        if len(good := answer.logits[1:][answer.quality[1:] > _MIN_VOTE_QUALITY] > 0):
            if not (
                same := [one for one in objects if overlap(good, one.mask).max() > _MIN_VOTE_IOU]
            ):
                objects += (same := [_Object(max(good, key=np.count_nonzero), 0)])
            for one in same:
                one.points.append(len(answers))
        answers.append(answer)
    return answers


def _with_ranker_inputs(
    found: Sequence[_Proposal], claimed: Bools, parts: Sequence[Bools]
) -> Proposals:
    kinds, quality, stability, areas, inside_cells, inside, *shape = np.array(
        [one.own for one in found]
    ).T
    areas, inside_cells, inside = (one.astype(np.float32) for one in (areas, inside_cells, inside))
    bits, wholes = (
        np.array([one.bits for one in found]),
        np.packbits(np.reshape(parts, (len(parts), -1)), 1).view(np.uint64),
    )
    shared, in_parts = _shared_cells(bits, bits), _shared_cells(bits, wholes)
    ious = shared / (areas + areas[:, None] - shared)
    part_areas = _shared_cells(wholes, wholes).diagonal()
    part_ious = in_parts / (areas[:, None] + part_areas - in_parts)

    # Each proposal's merit alone. A better one around it or inside it counts against it.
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
        inside_cells / areas,
        part_ious.max(1),
        (in_parts / part_areas).max(1),
        np.log(areas / claimed.size),
        areas / np.count_nonzero(claimed),
        (~differs).sum(1),
        (~differs).sum(1) / (~apart).sum(1),
        (~differs * merit).max(1),
        (containers * merit).max(1),
        (containers * merit * ious).max(1),
        (contents * merit).max(1),
        (contents * apart[best_content] * merit).max(1),
        (contents & (kinds == 3)).sum(1) / np.maximum(contents.sum(1), 1),
        (~differs & (kinds == 3)).sum(1) / (~differs).sum(1),
        *shape,
    ]
    nesting = shared / np.minimum(areas, areas[:, None])
    return Proposals(
        [one.logits for one in found], np.stack(columns, 1).astype(np.float32), nesting
    )


def _shared_cells(one: NDArray[np.uint64], other: NDArray[np.uint64]) -> Floats:
    """(len(one), len(other)): the intersection of each pair of bit-packed masks, in cells."""
    counts = np.bitwise_count(one[:, None] & other).sum(2, dtype=np.uint16)
    return np.asarray(counts, np.float32)


def _shape_inputs(mask: Bools, belief: Floats, aspect: float) -> tuple[float, ...]:
    """The mean probability in and around the mask; its aspect, fill, raggedness and pieces."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    near = np.s_[
        max(top - _RING, 0) : top + height + _RING, max(left - _RING, 0) : left + width + _RING
    ]
    mask, belief = mask[near], belief[near]
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    inside, ring = belief[mask], belief[grown(mask, _RING) & ~mask]
    area = len(inside)
    pieces = np.bincount(labels[mask])[1:] if count > 2 else np.array([area])
    return (
        float(inside.sum()) / area,
        float(ring.sum()) / max(len(ring), 1),
        math.log(aspect * width / height),
        area / (width * height),
        len(ring) / math.sqrt(area),
        math.log(len(pieces)),
        int(pieces.max()) / area,
    )


def suppress_overlaps(scores: Floats, nesting: Floats) -> list[int]:
    """Non-maximum suppression: indices, best first. Overlap is measured on the smaller mask."""
    kept: list[int] = []
    suppressed = np.zeros(len(scores), np.bool_)
    for index in np.argsort(-scores, kind="stable").tolist():
        if not suppressed[index]:
            kept.append(index)
            suppressed |= nesting[:, index] >= 0.5
    return kept
