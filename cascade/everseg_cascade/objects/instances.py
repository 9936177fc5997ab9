"""Splitting a patch head's mask into objects: propose, rank, and retry the uncovered regions.

The refiner's budget limits how finely parts are split and outlined, never whether they are counted.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np

from everseg_cascade.classes.predictions import Prediction
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.masks.parts import (
    MAX_PARTS,
    box_of,
    grown,
    in_pixels,
    is_cropped,
    only,
    parts_of,
)
from everseg_cascade.networks.refiner import MASK_GRID, Decoders, Prompt, ask
from everseg_cascade.networks.windows import Window
from everseg_cascade.objects.listing import Detection, Found
from everseg_cascade.objects.proposals import MAX_POINTS, propose, suppress_overlaps
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats
from everseg_core.masks.crops import Crop
from everseg_core.media.photo import Size

BUDGET = 160
"""The most prompts for one class in one photo, after the first round of proposals."""
_WINDOW_COST = 20
"""Encoding a window takes about as long as this many prompts."""
_WINDOW_SIDE = 0.4
_MAX_WINDOWED_SPAN = 0.08
"""A part is prompted in a window if it spans less than this share of each of the photo's sides."""
_CELLS_A_POINT = 60
_MIN_POINTS = 4
_SURE_LOGIT = 2.5
"""A part is doubtful if its logits stay below both this and half the class's highest, unless its
area is at least `_MIN_REST` of the confident parts' median.
"""
_MIN_COVER = 0.3
"""A part is explained once listed objects cover this share of it."""
_MIN_REST = 0.5
"""The uncovered rest of a part may be another object if it has this share of the median area."""
_ALONE_BIAS = 0.2
"""How much higher a proposal scores when its part is shown alone. This is taken off its score, and
half of it is added to the threshold for listing it.
"""
_MERGE_BELOW_SCORE = 0.8
"""Two parts may be merged only if each one's best object scores below this."""
_MAX_MERGE_GAP = 0.6
_MAX_MERGES = 4
_MIN_MERGED_QUALITY = 0.9
_MIN_MERGED_COVER = 0.8
"""The share of each of the two parts that the merged mask must cover."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    counts: bool
    """Whether it is listed by default."""
    score: float
    """Its predicted IoU."""
    cells: Bools
    """The mask on `MASK_GRID`, across the whole photo."""
    crop: Crop

    @property
    def priority(self) -> tuple[bool, float]:
        return self.counts, self.score


def find_instances(
    prediction: Prediction, logits: Floats, decoders: Decoders, ranker: SharedRanker
) -> Found:
    """Split a class's mask into objects with the refiner. `logits` are on `MASK_GRID`."""
    member, min_score = prediction.output.member, float(ranker.min_confidence[0])
    own = member.ranker

    def rank(inputs: Floats) -> Floats:
        shared = ranker.scores(inputs)
        return shared if own is None else own.scores(inputs, shared)

    search = _Search(logits, decoders, rank, min_score)
    search.propose_in(logits, MAX_POINTS)
    search.merge_parts()
    is_done = search.retry_uncovered()
    search.keep_every_part()
    found = [
        Detection(one.crop, prediction.confidence * one.score, one.counts) for one in search.kept
    ]
    return Found(member, found, not is_done, min_confidence=prediction.confidence * min_score)


class _Search:
    """The search for one class's objects in one photo."""

    def __init__(
        self, logits: Floats, decoders: Decoders, rank: Callable[[Floats], Floats], min_score: float
    ) -> None:
        self._logits, self._decoders, self._rank = logits, decoders, rank
        self._min_score = min_score
        self._whole = Window(0, 0, decoders.size)
        self._parts = parts_of(logits > 0, most=None, least=1)
        self._sure = min(_SURE_LOGIT, float(logits.max()) / 2)
        areas = [int(p.sum()) for p in self._parts if logits[p].max() >= self._sure]
        self._usual_area = float(np.median(areas or [0]))
        self.kept: list[_Candidate] = []
        """The candidates, best first. No two overlap by half of the smaller or more."""

    def propose_in(self, logits: Floats, points: int, window: Window | None = None) -> None:
        """Propose objects where `logits` are positive, in the whole photo or in a `window`."""
        is_alone, size = window is not None, self._decoders.size
        window = window or self._whole
        near, aspect = _zoomed(logits, window, size), window.size.width / window.size.height
        if not (proposals := propose(near, lambda: self._decoders(window), aspect, points)):
            return
        scores = self._rank(proposals.inputs)
        for index in suppress_overlaps(scores, proposals.nesting):
            if not is_cropped(proposals.logits[index] > 0, window, size):
                score = float(scores[index])
                counts = score > self._min_score + _ALONE_BIAS / 2 * is_alone
                score = max(score - _ALONE_BIAS, score / 2) if is_alone else score
                self._keep(self._candidate(counts, score, proposals.logits[index], window))

    def merge_parts(self) -> None:
        """Merge nearby low-scoring parts if the refiner finds one object in the box around both.

        A head that misses a collar or a strap splits an object into two parts.
        """

        def best_in(region: Bools) -> float:
            return max((one.score for one in self._touching(region) if one.counts), default=0)

        doubtful = [
            part for part in self._parts[:MAX_PARTS] if 0 < best_in(part) < _MERGE_BELOW_SCORE
        ]
        pairs = sorted(combinations(doubtful, 2), key=lambda pair: _gap(*pair))[:_MAX_MERGES]
        for one, other in (pair for pair in pairs if _gap(*pair) <= _MAX_MERGE_GAP):
            answer = ask(self._decoders(), Prompt(box_of(one | other)))
            [body] = parts_of(mask := answer.logits[0] > 0, most=1) or [mask]
            if (
                answer.quality[0] > _MIN_MERGED_QUALITY
                and min(body[one].mean(), body[other].mean()) > _MIN_MERGED_COVER
            ):
                score = math.nextafter(best_in(one | other), 1)
                self._keep(self._candidate(True, score, answer.logits[0], self._whole))

    def retry_uncovered(self) -> bool:
        """Propose objects in each unexplained region alone. Returns whether the budget sufficed."""
        budget, seen, windows = BUDGET, np.zeros(MASK_GRID, np.bool_), {self._whole}
        while regions := [r for r in self._unexplained() if not seen[r].all()]:
            region, before = max(regions, key=lambda r: self._logits[r].sum()), self._covered()
            points = min(max(int(region.sum()) // _CELLS_A_POINT, _MIN_POINTS), MAX_POINTS)
            window = _window_for(region, self._decoders.size)
            budget -= points + 1 + _WINDOW_COST * (window not in windows)
            if budget < 0:
                return False
            windows.add(window)
            self.propose_in(only(self._logits, grown(region, 1)), points, window)
            # Retry the rest of a crowd for as long as each round finds something.
            if not (self._covered() & ~before)[region].mean() > 0.1 or points == _MIN_POINTS:
                seen |= region
        return True

    def keep_every_part(self) -> None:
        """A separate part that is still unexplained counts as one object, whatever its score.

        Its mask is the best that was proposed for it, or else the head's own.
        """
        covered = self._covered()
        for part in self._parts:
            if covered[part].mean() >= _MIN_COVER:
                continue
            fitting = (one for one in self._touching(part) if self._fits(one, part))
            if (best := next(fitting, None)) is None:
                belief = float(sigmoid(self._logits[part]).mean())
                alone = only(self._logits, part | (self._logits <= 0))
                best = self._candidate(False, belief * self._min_score / 4, alone, self._whole)
            self._keep(replace(best, counts=self._is_sure(part)))

    def _fits(self, one: _Candidate, part: Bools) -> bool:
        """Whether the candidate covers this part, and hardly touches any other."""
        own, others = (np.count_nonzero(one.cells & m) for m in (part, (self._logits > 0) & ~part))
        return bool(own >= _MIN_COVER * np.count_nonzero(part) and others <= 0.2 * own)

    def _unexplained(self) -> list[Bools]:
        covered, regions = self._covered(), []
        beyond = ~grown(covered, 2)
        for part in self._parts:
            if not covered[part].any():
                regions.append(part)
            elif (rest := part & beyond).any():
                areas = [one.cells.sum() for one in self._touching(part) if one.counts]
                regions += parts_of(rest, most=None, least=_MIN_REST * float(np.median(areas)))
        return list(filter(self._is_sure, regions))

    def _is_sure(self, region: Bools) -> bool:
        logits = self._logits[region]
        return bool(logits.max() >= self._sure or len(logits) >= _MIN_REST * self._usual_area)

    def _touching(self, region: Bools) -> list[_Candidate]:
        cells = np.flatnonzero(region)
        return [one for one in self.kept if one.cells.take(cells).any()]

    def _covered(self) -> Bools:
        covered = np.zeros(MASK_GRID, np.bool_)
        for one in self.kept:
            if one.counts:
                covered |= one.cells
        return covered

    def _candidate(self, counts: bool, score: float, logits: Floats, window: Window) -> _Candidate:
        field = _zoomed(logits, window, self._decoders.size, back=True)
        cells = (field > 0) | (field == field.max())  # An object in a window may be under one cell.
        return _Candidate(counts, score, cells, in_pixels(logits, window))

    def _keep(self, new: _Candidate) -> None:
        """Keep the candidate if it beats all that it overlaps, and drop those."""
        rivals = [one for one in self._touching(new.cells) if _is_nested(one.cells, new.cells)]
        if new.crop.area and all(one.priority < new.priority for one in rivals):
            others = [one for one in self.kept if one not in rivals]
            self.kept = sorted([*others, new], key=lambda one: one.priority, reverse=True)


def _is_nested(one: Bools, other: Bools) -> bool:
    shared = np.count_nonzero(one & other)
    return bool(2 * shared >= min(np.count_nonzero(one), np.count_nonzero(other)))


def _gap(one: Bools, other: Bools) -> float:
    """The distance between two masks, over the square root of the smaller one's area."""
    distances = cv2.distanceTransform((~one).view(np.uint8), cv2.DIST_L2, 3)
    return float(distances[other].min()) / math.sqrt(min(one.sum(), other.sum()))


def _window_for(region: Bools, size: Size) -> Window:
    """The whole photo or, for a small region, the nearest of 3 by 3 overlapping windows."""
    corners = np.array(box_of(region))
    if np.ptp(corners, axis=0).max() >= _MAX_WINDOWED_SPAN:
        return Window(0, 0, size)
    places = np.array([0, 0.5, 1]) * (1 - _WINDOW_SIDE)
    nearest = np.abs(places + _WINDOW_SIDE / 2 - corners.mean(0)[:, None]).argmin(1)
    left, top = (places[nearest] * size).astype(int).tolist()
    width, height = (math.ceil(side * _WINDOW_SIDE) for side in size)
    return Window(left, top, Size(min(width, size.width - left), min(height, size.height - top)))


def _zoomed(logits: Floats, window: Window, size: Size, *, back: bool = False) -> Floats:
    """Resample `MASK_GRID` logits from spanning the photo to spanning the window, or `back`."""
    if window.size == size:
        return logits
    scale = np.divide(window.size, size)
    shift = np.divide(window.box[:2], size) * MASK_GRID + scale / 2 - 0.5
    to_photo = np.column_stack([np.diag(scale), shift])
    if back:
        moved = cv2.warpAffine(logits, to_photo, MASK_GRID, borderValue=(-20,))
    else:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(logits, to_photo, MASK_GRID, None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32)
