"""Which existing classes will new ones take pixels from?

The old classes' images are gone, so their sketches stand in: patches drawn from a sketch are laid
out as a small scene, and the real cascade segments it with and without the new classes. That
works between patch heads; `contested` covers pixel heads.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.inference import Inference
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_core.arrays import Bools
from everseg_core.media.photo import Size
from everseg_core.options import Fusion, SegmentOptions
from everseg_registry.learn_report import Disturbance
from everseg_training.cascades import arbiter_of, cascade_of
from everseg_training.progress import track

MIN_SHARE = 0.05

_SCENES = 6
_SIDE = 10
_OBJECT_ROWS = 5
_TIE_BREAK = 1e-3


def estimate_disturbance(live: Cascade, new: Sequence[LoadedClass]) -> dict[str, list[Disturbance]]:
    """For each new class, the live classes that would lose pixels to it, worst first.

    A new class replaces the live class with the same id.
    """
    replaced = {member.id for member in new}
    taken: dict[str, list[Disturbance]] = {member.name: [] for member in new}
    for layer in {member.layer for member in new if member.has_head}:
        newcomers = [m for m in new if m.layer == layer and m.has_head]
        old = [m for m in live.members if m.layer == layer and m.has_head]
        if not (kept := [member for member in old if member.id not in replaced]):
            continue
        alone, after = cascade_of(newcomers, live.engine), together(live, kept, newcomers)
        for member in track(kept, "Checking existing classes"):
            for name, share in _losses(member, live, after, alone).items():
                if share >= MIN_SHARE:
                    taken[name].append(Disturbance(name=member.name, share=share))
    return {name: sorted(losers, key=lambda d: -d.share) for name, losers in taken.items()}


def together(
    live: Cascade, kept: Sequence[LoadedClass], newcomers: Sequence[LoadedClass]
) -> Cascade:
    """A cascade of both groups. Newcomers win ties, which the classes' names would otherwise
    decide.
    """
    members = [*kept, *newcomers]
    arbiter = arbiter_of(members, live.engine)
    edge = np.isin(arbiter.ids, [member.id for member in newcomers]) * np.float32(_TIE_BREAK)
    arbiters = {kept[0].layer: replace(arbiter, bias=arbiter.bias + edge)}
    return Cascade(live.engine, 0, members, arbiters, live.confidence)


def _losses(
    member: LoadedClass, before: Cascade, after: Cascade, alone: Cascade
) -> dict[str, float]:
    """For each new class, the share of `member`'s current patches that it takes."""
    scenes = [(v, _masks(alone, v, Fusion.NONE)) for v in _scenes(member, before.engine)]
    if not any(claims for _, claims in scenes):
        return {}
    nothing = np.zeros((_OBJECT_ROWS, _SIDE), bool)
    total, lost = 0, Counter[str]()
    for features, claims in scenes:
        held, kept = (
            _masks(c, features, Fusion.ARBITER).get(member.name, nothing) for c in (before, after)
        )
        total += int(held.sum())
        lost.update({name: int((held & ~kept & claim).sum()) for name, claim in claims.items()})
    return {name: count / max(total, 1) for name, count in lost.items()}


def _scenes(member: LoadedClass, engine: Engine) -> Iterator[Features]:
    """Synthetic scenes from the sketch: the class's patches on top, and its background below."""
    rng, sketch = np.random.default_rng(0), member.file.sketch()
    for _ in range(_SCENES):
        inside = rng.choice(sketch.inside, (_OBJECT_ROWS, _SIDE))
        outside = rng.choice(sketch.outside, (_SIDE - _OBJECT_ROWS, _SIDE))
        patches = np.concatenate([inside, outside]).astype(np.float16)
        middle = np.zeros((_SIDE, _SIDE, engine.network.middle_width), np.float16)
        yield Features.of(BackboneOutput(patches, middle, patches.mean((0, 1))), engine.reference)


def _masks(cascade: Cascade, scene: Features, fusion: Fusion) -> dict[str, Bools]:
    """Each class's mask over the scene's object rows, at one pixel a patch."""
    answer = cascade.segment(Inference(Size(_SIDE, _SIDE), scene), SegmentOptions(fusion=fusion))
    return {segment.label: segment.mask[:_OBJECT_ROWS] for segment in answer.segments}
