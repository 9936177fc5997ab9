"""From detections to the answer: applies confidence thresholds, `max_objects` and `measure`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.objects.measuring import measure
from everseg_core.answers import Instance, Instances, Measures, Segment
from everseg_core.arrays import Bools
from everseg_core.masks.crops import Crop
from everseg_core.masks.outlines import trace
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.options import InstanceOptions, MaskOptions


class Detection(NamedTuple):
    crop: Crop
    """The object's mask, in the photo's own pixels."""
    confidence: float
    counts: bool = False
    """Whether it is listed by default at any confidence, as a separate part of a mask is."""


@dataclass(frozen=True, eq=False)
class Found:
    """One class's objects in one photo, unsorted and before any confidence threshold."""

    member: LoadedClass
    detections: Sequence[Detection]
    truncated: bool = False
    """Whether the search for objects reached its own limit."""
    scale: float | None = None
    min_confidence: float = 0
    """The threshold for listing a detection, unless the request or the class gives one."""
    checked: bool = True
    """False if the class was skipped, because it handles only another kind of photo."""
    is_present: bool = True
    """Whether the class is present. If it is not, every detection is doubtful."""

    def listed(self, options: InstanceOptions, *, doubtful: bool = False) -> list[Detection]:
        """The detections above the threshold, or below it if `doubtful`, by falling confidence."""
        min_confidence = options.min_confidence
        if min_confidence is None:
            min_confidence = self.member.min_instance_confidence

        def passes(one: Detection) -> bool:
            if min_confidence is None:
                return self.is_present and (one.counts or one.confidence > self.min_confidence)
            return self.is_present and one.confidence > min_confidence

        least = max(self.member.least_area(options.min_area), 1)
        kept = [d for d in self.detections if passes(d) != doubtful and d.crop.area >= least]
        return sorted(kept, key=lambda one: -one.confidence)

    def within_data(self, photo: Photo) -> "Found":
        """Clip objects to where the photo has data, and drop those that lie mostly outside."""
        if not self.detections or (gaps := photo.no_data) is None:
            return self
        pairs = ((one, _without(gaps, one.crop)) for one in self.detections)
        kept = [one._replace(crop=crop) for one, crop in pairs if 2 * crop.area > one.crop.area]
        return replace(self, detections=kept)


def list_objects(
    classes: Sequence[Found], photo: Photo, options: InstanceOptions, release: int
) -> Instances:
    instances, doubtful, truncated, measures = [], [], [], _measurer(photo, options)

    def described(found: Found, one: Detection, *, is_counted: bool = True) -> Instance:
        rle = Rle.from_crop(one.crop, photo.size)
        return Instance(
            label=found.member.name,
            id=found.member.id,
            layer=found.member.layer,
            confidence=one.confidence,
            scale=found.scale,
            area=one.crop.area,
            bbox=rle.bbox(),
            measures=measures(one.crop) if is_counted else None,
            rle=rle,
            polygons=_polygons(one.crop) if is_counted else [],
        )

    for found in classes:
        kept = found.listed(options)
        if found.truncated or len(kept) > options.max_objects:
            truncated.append(found.member.name)
        instances += [described(found, one) for one in kept[: options.max_objects]]
        if options.doubtful:
            below = found.listed(options, doubtful=True)[: options.max_objects]
            doubtful += [described(found, one, is_counted=False) for one in below]
    instances.sort(key=lambda instance: -instance.confidence)
    return Instances(
        release=release,
        width=photo.size.width,
        height=photo.size.height,
        truncated=sorted(truncated),
        unchecked=sorted(found.member.name for found in classes if not found.checked),
        scales={found.member.name: found.scale for found in classes if found.scale},
        counts=Counter(instance.label for instance in instances),
        instances=instances,
        doubtful=doubtful if options.doubtful else None,
        **unit_of(photo, options),
    )


def unit_of(photo: Photo | Size, options: MaskOptions) -> dict[str, Any]:
    """An answer's `pixel_size` and `unit`, if its measures use the file's own pixel size."""
    is_own = options.measure and options.pixel_size is None
    own = photo.pixel_size if is_own and isinstance(photo, Photo) else None
    return {"pixel_size": own.side, "unit": own.unit} if own else {}


def list_segments(
    segments: list[Segment],
    routed: Iterable[LoadedClass],
    photo: Photo | Size,
    options: MaskOptions,
) -> list[Segment]:
    """Remove no-data pixels and connected parts below `min_area`, and measure what is left."""
    least_areas = {member.name: member.least_area(options.min_area) for member in routed}
    gaps = photo.no_data if segments and isinstance(photo, Photo) else None
    if not (options.measures or any(least_areas.values()) or gaps is not None):
        return segments
    listed, measures = [], _measurer(photo, options)
    for segment in segments:
        crop = segment.rle.crop() if gaps is None else _without(gaps, segment.rle.crop())
        if (least := least_areas[segment.label]) > 1:
            _, parts, stats, _ = cv2.connectedComponentsWithStats(crop.mask.view(np.uint8))
            is_large = stats[:, cv2.CC_STAT_AREA] >= least
            crop = Crop(crop.mask & is_large[np.asarray(parts, np.int32)], crop.left, crop.top)
        if area := crop.area:
            rle = Rle.from_crop(crop, Size(*segment.rle.size[::-1]))
            changes = {"area": area, "bbox": rle.bbox(), "measures": measures(crop), "rle": rle}
            listed.append(segment.model_copy(update=changes))
    return listed


def _measurer(photo: Photo | Size, options: MaskOptions) -> Callable[[Crop], Measures | None]:
    if not options.measures:
        return lambda _: None
    assert isinstance(photo, Photo)
    samples = cache(photo.samples)
    side = unit_of(photo, options).get("pixel_size", options.pixel_size)
    return lambda crop: measure(crop, samples(), side)


def _without(gaps: Bools, crop: Crop) -> Crop:
    return Crop(crop.mask & ~gaps[crop.window], crop.left, crop.top)


def _polygons(crop: Crop) -> list[list[float]]:
    """Outlines within 0.8 pixels, or 1% of a thick object's thickness. Thin ones stay exact."""
    rows, columns = crop.mask[1:] != crop.mask[:-1], crop.mask[:, 1:] != crop.mask[:, :-1]
    outline = np.count_nonzero(rows) + np.count_nonzero(columns) + sum(crop.mask.shape)
    depth = 2 * crop.area / outline
    return [ring.ravel().tolist() for ring in trace(crop, min(depth / 12, max(depth / 100, 0.8)))]
