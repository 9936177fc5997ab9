"""From scores and confidences to the tags that a request asked for."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from everseg_cascade.calibration import calibrated
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import Features
from everseg_cascade.ops import sigmoid
from everseg_core.answers import Tag
from everseg_core.arrays import Field, Floats
from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_core.options import TagOptions

HEATMAP_SIDE = 16

# An unrouted class's head has not run, so its score is scaled down to rank below routed classes.
UNROUTED_WEIGHT = 0.01


def spellings(asked: Sequence[str], known: Mapping[str, str], owner: str) -> set[str]:
    """Resolve the names `asked` to their stored spellings. `known` maps name keys to those."""
    for name in asked:
        if name_key(name) not in known:
            raise ParameterError(f"{owner} has no class {name!r}", code="unknown_class")
    return {known[name_key(name)] for name in asked}


def tags_of(
    scores: Mapping[LoadedClass, float],
    judgements: Mapping[LoadedClass, tuple[float, bool]],
    named: set[str],
    top_k: int | None,
) -> list[Tag]:
    """Tags for only the classes that could be `listed`, since building thousands is slow."""

    def judgement(member: LoadedClass) -> tuple[float, bool]:
        weight = UNROUTED_WEIGHT if member.has_head else 1
        return judgements.get(member) or (scores[member] * weight, False)

    if named:
        members = [member for member in scores if member.name in named]
    elif top_k is None:
        members = [member for member in scores if member in judgements]
    else:
        members = heapq.nlargest(top_k, scores, key=lambda member: judgement(member)[0])
    return [
        Tag(label=member.name, score=scores[member], confidence=confidence, present=present)
        for member, (confidence, present) in zip(members, map(judgement, members), strict=True)
    ]


def listed(tags: Iterable[Tag], named: set[str], top_k: int | None) -> list[Tag]:
    """The present tags, or else the `named` or `top_k` ones, by falling confidence."""
    chosen = (t for t in tags if (t.label in named if named else t.present or top_k is not None))
    return sorted(chosen, key=lambda tag: -tag.confidence)[:top_k]


def explained(
    tags: list[Tag], heat_of: Callable[[str], Floats], grid: tuple[int, int], options: TagOptions
) -> list[Tag]:
    """Add heat maps if `options.explain`. `heat_of(label)` is (patches,), from 0 to 1."""
    if not options.explain:
        return tags
    return [t.model_copy(update={"heatmap": _heatmap(heat_of(t.label), grid)}) for t in tags]


def router_heat(member: LoadedClass, features: Features) -> Floats:
    """(patches,): each patch's evidence, calibrated as a router score from 0 to 1."""
    calibration = member.file.card.calibration
    heat = calibrated(member.router.evidence(features), calibration.centre, calibration.slope)
    return np.asarray(heat)


def peak_heat(logits: Field, grid: tuple[int, int]) -> Floats:
    """(patches,): the highest probability that the logits give within each patch."""
    for axis, count in enumerate(grid):
        logits = np.maximum.reduceat(logits, np.arange(count) * logits.shape[axis] // count, axis)
    return np.asarray(sigmoid(logits.astype(np.float32).ravel()))


def _heatmap(heat: Floats, grid: tuple[int, int]) -> list[list[float]]:
    image = Image.fromarray(heat.reshape(grid))
    image.thumbnail((HEATMAP_SIDE, HEATMAP_SIDE), Image.Resampling.BOX, reducing_gap=None)
    rows: list[list[float]] = np.asarray(image, np.float64).round(2).tolist()
    return rows
