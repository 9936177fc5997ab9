"""A pixel head's mask as separate objects, at a cost of the pixels plus the objects' own areas.

Each pixel follows its way to the centre, as in Cellpose (Stringer et al., 2021), and pixels that
meet are one object. Where a head knows no centres, the mask's connected parts are the objects.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.classes.predictions import PixelMaps, Prediction
from everseg_cascade.networks.tiles import blocks
from everseg_cascade.objects.listing import Detection, Found
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats, Halves, Ints
from everseg_core.masks.crops import crops_of
from everseg_core.masks.rle import Rle

Numbers = NDArray[np.int32]

_NO_MAP = np.empty(0, np.float32)
_STEPS = 40
_BLOCK = 1024
_POINTS = 2**14
"""At a time: OpenCV's `remap` takes under 2**15."""
_MIN_QUALITY = 0.25
"""By default an object is listed above this share of its class's confidence."""
_FULL_SIZE = 0.12
"""An object smaller than this share of a typical one is doubted in proportion."""


def group(prediction: Prediction, mask: Rle) -> Found:
    """`mask` is what the class holds of the photo, after fusion."""
    member, maps, held = prediction.output.member, prediction.output.maps, mask.crop()
    if not held.area:
        return Found(member, [])
    if maps is None:  # A patch head with no refiner: objects that touch stay merged.
        parts = crops_of(_parts(held.mask)).values()
        moved = (Detection(one.moved(held.left, held.top), prediction.confidence) for one in parts)
        return Found(member, list(moved), truncated=True)
    # For each row and column of the photo's pixels, that of the working pixels.
    rows, columns = (
        ((np.arange(span.start, span.stop) + 0.5) * working / length).astype(np.int64)
        for span, working, length in zip(held.window, maps.logits.shape, mask.size, strict=True)
    )
    if maps.flows is None:
        numbers = _parts(held.mask)
    else:
        numbers = follow_flows(maps, maps.flows)[np.ix_(rows // 2, columns // 2)]
        numbers *= held.mask
    typical = maps.area * math.prod(mask.size) / maps.logits.size
    detections = []
    for crop in crops_of(numbers).values():
        y, x = np.nonzero(crop.mask)
        quality = _quality(maps, rows[y + crop.top], columns[x + crop.left])
        confidence = prediction.confidence * quality * min(len(y) / (_FULL_SIZE * typical), 1)
        detections.append(Detection(crop.moved(held.left, held.top), confidence))
    return Found(
        member, detections, scale=maps.scale, min_confidence=_MIN_QUALITY * prediction.confidence
    )


def _quality(maps: PixelMaps, rows: Ints, columns: Ints) -> float:
    """The head's belief in an object's pixels, less if it sees no middle among them."""
    belief = float(sigmoid(maps.logits[rows, columns].astype(np.float32)).mean())
    if maps.flows is None:
        return belief
    depth = float(sigmoid(maps.flows[0, rows // 2, columns // 2].astype(np.float32)).mean())
    return belief * math.tanh(3.5 * depth)


def _parts(mask: Bools) -> Numbers:
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)


def follow_flows(maps: PixelMaps, flows: Halves) -> Numbers:
    """On the grid of `flows`: a number for each place in or beside the mask."""
    claimed = maps.logits > 0
    inside = claimed[::2, ::2] | claimed[1::2, ::2] | claimed[::2, 1::2] | claimed[1::2, 1::2]
    stride = max(math.sqrt(maps.area / math.pi) / 24, 0.5)
    met, journeys = np.zeros(inside.shape, np.bool_), []
    for seen, kept in blocks(inside.shape, _BLOCK, math.ceil(_STEPS * stride)):
        starts = np.argwhere(inside[kept.slices()]).astype(np.int32) + kept[:2]
        if len(starts):
            ways = np.dstack([*flows[:0:-1, *seen.slices()]]).astype(np.float32) * np.float32(
                stride
            )
            ends = _followed(starts - seen[:2], ways) + seen[:2]
            met[*ends.T] = True
            journeys.append((starts.astype(np.int32), ends.astype(np.int32)))
    meeting_places, numbers = _parts(met), np.zeros(inside.shape, np.float32)
    for starts, ends in journeys:
        numbers[*starts.T] = meeting_places[*ends.T]
    # Interpolated to the photo's size, the mask may reach a little farther.
    np.copyto(numbers, cv2.dilate(numbers, np.ones((3, 3), np.uint8)), where=~inside)
    return numbers.astype(np.int32)


def _followed(starts: Ints, ways: Floats) -> Ints:
    """`starts` are rows and columns, (count, 2). `ways` is (height, width, 2): right, and down."""
    ends = []
    for first in range(0, len(starts), _POINTS):
        at = np.ascontiguousarray(starts[None, first : first + _POINTS, ::-1], np.float32)
        for _ in range(_STEPS):
            at += cv2.remap(ways, at, _NO_MAP, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        ends.append(at[0, :, ::-1])
    last = np.array(ways.shape[:2]) - 1
    return np.asarray(np.concatenate(ends).round().clip(0, last), np.int64)
