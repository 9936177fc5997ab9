"""A release's answer as the regions of a Label Studio prediction."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

import numpy as np
from pydantic import BaseModel

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.masks.outlines import joined
from everseg_core.names import name_key
from everseg_core.options import InstanceOptions, SegmentOptions
from everseg_service.protocols.label_studio.brush import mask_to_brush
from everseg_service.protocols.label_studio.config import Control


class BrushValue(BaseModel):
    format: Literal["rle"] = "rle"
    rle: list[int]
    brushlabels: list[str]


class PolygonValue(BaseModel):
    points: list[tuple[float, float]]
    """The corners, in percent of the image's width and height."""
    closed: bool = True
    polygonlabels: list[str]


class Region(BaseModel):
    id: str
    type: Literal["brushlabels", "polygonlabels"]
    from_name: str
    to_name: str
    original_width: int
    original_height: int
    image_rotation: int = 0
    value: BrushValue | PolygonValue
    score: float

    @property
    def numbers(self) -> int:
        value = self.value
        return len(value.rle) if isinstance(value, BrushValue) else 2 * len(value.points)


def regions_for(
    controls: Sequence[Control], cascade: Cascade, inference: Inference, *, refine: bool
) -> list[Region]:
    options, size = SegmentOptions(refine=refine), inference.size
    cascade.check(options)
    segments = cache(lambda: cascade.segment(inference, options).segments)
    instances = cache(lambda: cascade.instances(inference, InstanceOptions()).instances)

    def drawn(control: Control) -> Iterator[tuple[str, BrushValue | PolygonValue, float]]:
        if control.is_brush:
            for one in segments():
                if label := control.labels.get(name_key(one.label)):
                    value = BrushValue(rle=mask_to_brush(one.mask), brushlabels=[label])
                    yield str(one.id), value, one.confidence
            return
        for number, instance in enumerate(instances()):
            if (label := control.labels.get(name_key(instance.label))) and instance.polygons:
                # One region is one polygon, so an object's parts are joined by bridges of no width.
                outline = joined([np.reshape(ring, (-1, 2)) for ring in instance.polygons])
                shape = PolygonValue(points=(100 * outline / size).tolist(), polygonlabels=[label])
                yield f"{instance.id}-{number}", shape, instance.confidence

    return [
        Region(
            id=f"{control.name}-{name}",
            type="brushlabels" if control.is_brush else "polygonlabels",
            from_name=control.name,
            to_name=control.image_name,
            original_width=size.width,
            original_height=size.height,
            value=value,
            score=score,
        )
        for control in controls
        for name, value, score in drawn(control)
    ]
