"""Splitting a pixel head's mask into objects, in time linear in the photo's and objects' areas.

Each pixel follows the flows to its centre, as in Cellpose (Stringer et al., 2021), and pixels that
converge are one object. If a head predicts no flows, the mask's connected parts are the objects.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.classes.predictions import PixelMaps, Prediction
from everseg_cascade.networks.tiles import Tile, blocks
from everseg_cascade.objects.listing import Detection, Found
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats, Halves, Ints
from everseg_core.masks.crops import crops_of
from everseg_core.masks.rle import Rle
from everseg_core.parallel import map_ahead

Labels = NDArray[np.int32]

_NO_MAP = np.empty(0, np.float32)
_STEPS = 40
_BLOCK = 1024
_THREADS = 4
_POINTS_AT_ONCE = 2**14
"""Points followed at a time. OpenCV's `remap` takes fewer than 2**15."""
_MIN_QUALITY = 0.25
"""By default an object is listed above this share of its class's confidence."""
_FULL_SIZE = 0.12
"""An object smaller than this share of a typical one loses confidence in proportion."""


def group(prediction: Prediction, mask: Rle) -> Found:
    """Split the class's fused `mask` into objects."""
    member, maps, held = prediction.output.member, prediction.output.maps, mask.crop()
    if not held.area:
        return Found(member, [])
    if maps is None:  # A patch head with no refiner: objects that touch stay merged.
        parts = crops_of(_label_parts(held.mask)).values()
        moved = (Detection(one.moved(held.left, held.top), prediction.confidence) for one in parts)
        return Found(member, list(moved), truncated=True)
    # Map each row and column of the mask's box to a row and column of working pixels.
    rows, columns = (
        ((np.arange(span.start, span.stop) + 0.5) * working / length).astype(np.int64)
        for span, working, length in zip(held.window, maps.logits.shape, mask.size, strict=True)
    )
    if maps.flows is None:
        numbers = _label_parts(held.mask)
    else:
        numbers = follow_flows(maps, maps.flows).take(rows // 2, 0).take(columns // 2, 1)
        numbers *= held.mask
    typical = maps.area * math.prod(mask.size) / maps.logits.size
    places = np.flatnonzero(numbers > 0)
    owners, (y, x) = numbers.take(places), np.divmod(places, numbers.shape[1])
    areas = np.bincount(owners)
    fullness = np.minimum(areas / (_FULL_SIZE * typical), 1)
    quality = _quality(maps, owners, areas, rows[y], columns[x]) * fullness
    detections = [
        Detection(crop.moved(held.left, held.top), prediction.confidence * float(quality[number]))
        for number, crop in crops_of(numbers).items()
    ]
    return Found(
        member, detections, scale=maps.scale, min_confidence=_MIN_QUALITY * prediction.confidence
    )


def _quality(
    maps: PixelMaps, owners: Labels, areas: Ints, rows: Ints, columns: Ints
) -> NDArray[np.float64]:
    """Each object's mean foreground probability, lowered if the head finds no centre in it."""

    def mean_belief(logits: Halves) -> NDArray[np.float64]:
        sums = np.bincount(owners, sigmoid(logits.astype(np.float32)))
        return np.asarray(sums / np.maximum(areas, 1))

    belief = mean_belief(maps.logits[rows, columns])
    if maps.flows is None:
        return belief
    return np.asarray(belief * np.tanh(3.5 * mean_belief(maps.flows[0, rows // 2, columns // 2])))


def _label_parts(mask: Bools) -> Labels:
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)


def follow_flows(maps: PixelMaps, flows: Halves) -> Labels:
    """An instance label map on the grid of `flows`, reaching one pixel beyond the mask."""
    claimed = maps.logits.view(np.int16) > 0  # The sign is the same, and float16 compares slowly.
    claimed = claimed[::2] | claimed[1::2]
    inside = claimed[:, ::2] | claimed[:, 1::2]
    stride = max(math.sqrt(maps.area / math.pi) / 24, 0.5)

    def follow_block(block: Tile) -> tuple[Ints, Ints]:
        seen, kept = block
        starts = np.argwhere(inside[kept.slices()]) + kept[:2]
        if not len(starts):
            return starts, starts
        steps = cv2.merge([plane.astype(np.float32) for plane in flows[:0:-1, *seen.slices()]])
        ends = _end_points(starts - seen[:2], np.asarray(steps * np.float32(stride))) + seen[:2]
        return starts.astype(np.int32), ends.astype(np.int32)

    every = blocks(inside.shape, _BLOCK, math.ceil(_STEPS * stride))
    paths = list(
        map_ahead(follow_block, every, _THREADS) if every[1:] else map(follow_block, every)
    )
    is_end = np.zeros(inside.shape, np.bool_)
    for _, ends in paths:
        is_end[*ends.T] = True
    centres, numbers = _label_parts(is_end), np.zeros(inside.shape, np.float32)
    for starts, ends in paths:
        numbers[*starts.T] = centres[*ends.T]
    # Interpolated to the photo's size, the mask may reach a little farther.
    np.copyto(numbers, cv2.dilate(numbers, np.ones((3, 3), np.uint8)), where=~inside)
    return numbers.astype(np.int32)


def _end_points(starts: Ints, steps: Floats) -> Ints:
    """Follow `steps`, (height, width, 2) as x and y, from `starts`, (count, 2) as y and x."""
    ends = []
    for first in range(0, len(starts), _POINTS_AT_ONCE):
        at = np.ascontiguousarray(starts[None, first : first + _POINTS_AT_ONCE, ::-1], np.float32)
        for _ in range(_STEPS):
            at += cv2.remap(steps, at, _NO_MAP, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        ends.append(at[0, :, ::-1])
    last = np.array(steps.shape[:2]) - 1
    return np.asarray(np.concatenate(ends).round().clip(0, last), np.int64)
