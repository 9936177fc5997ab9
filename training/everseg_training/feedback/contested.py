"""Which pixels will a new class and the live ones contest, where either has a pixel head?

A sketch cannot stand in for a photo's own pixels. So the live cascade segments some of the new
class's photos, with the new class and without it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.inference import Inference
from everseg_core.answers import Segment
from everseg_core.media.photo import Photo
from everseg_core.options import Detail, SegmentOptions
from everseg_registry.learn_report import Disturbance
from everseg_training.cache import derived_from
from everseg_training.cascades import arbiter_of, cascade_of
from everseg_training.feedback.disturbance import MIN_SHARE, together
from everseg_training.progress import track

_MAX_PHOTOS = 8
_MAX_PIXELS = 8_000_000
"""No further photo is added once the sample has this many pixels in all."""


class Contested(NamedTuple):
    """The live classes that a new one takes pixels from or loses pixels to, worst first."""

    takes_from: list[Disturbance]
    loses_to: list[Disturbance]


def measure_contested(
    live: Cascade, new: LoadedClass, photos: Iterable[Path], detail: Detail | None = None
) -> Contested:
    """Measure the pixels that `new` takes from live classes, and loses to them.

    `new` replaces the live class with the same id. Pairs of patch heads are skipped, since
    `disturbance` covers them.
    """
    kept = [m for m in live.members if m.layer == new.layer and m.has_head and m.id != new.id]
    rivals = {member.name for member in kept if member.looks_at_one_kind or new.looks_at_one_kind}
    if not (new.has_head and rivals):
        return Contested([], [])
    alone = cascade_of([new], live.engine, arbiter_of([new], live.engine))
    joined = together(live, kept, [new])
    options = SegmentOptions.checked(detail=detail, layer=new.layer)
    areas, taken, lost = Counter[str](), Counter[str](), Counter[str]()
    for path, photo in track(list(_sample_photos(photos)), f"{new.name}: beside the live classes"):
        inference = Inference(photo)  # Shared, so that each head runs once.
        with derived_from(path):
            before, own, after = (
                {one.label: one for one in cascade.segment(inference, options).segments}
                for cascade in (live, alone, joined)
            )
        for name in rivals & before.keys():
            areas[name] += before[name].area
            taken[name] += _shared_pixels(before[name], after.get(new.name))
        if mask := own.get(new.name):
            areas[new.name] += mask.area
            lost.update({name: _shared_pixels(mask, after[name]) for name in rivals & after.keys()})
    return Contested(
        _worst({name: pixels / areas[name] for name, pixels in taken.items()}),
        _worst({name: pixels / areas[new.name] for name, pixels in lost.items()}),
    )


def _sample_photos(paths: Iterable[Path]) -> Iterator[tuple[Path, Photo]]:
    pixels = 0
    for count, path in enumerate(paths):
        if count == _MAX_PHOTOS or pixels >= _MAX_PIXELS:
            return
        yield path, (photo := Photo.from_path(path))
        pixels += math.prod(photo.size)


def _shared_pixels(one: Segment, other: Segment | None) -> int:
    return one.rle.crop().overlap(other.rle.crop()) if other else 0


def _worst(shares: Mapping[str, float]) -> list[Disturbance]:
    ranked = sorted(shares.items(), key=lambda pair: (-pair[1], pair[0]))
    return [Disturbance(name=name, share=share) for name, share in ranked if share >= MIN_SHARE]
