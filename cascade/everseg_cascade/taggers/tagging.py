"""From what a tagger concluded to the tags that were asked for."""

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

# No head vouches for an unrouted class, so it ranks below those that were heard.
UNROUTED_WEIGHT = 0.01


def spellings(asked: Sequence[str], known: Mapping[str, str], owner: str) -> set[str]:
    """The names `asked` as their `owner` spells them. `known` has those spellings by name key."""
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
    """Of the classes that may be `listed`, since among thousands the others would take a while."""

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
    """By falling confidence: the present ones, unless the caller `named` some or gave `top_k`."""
    chosen = (t for t in tags if (t.label in named if named else t.present or top_k is not None))
    return sorted(chosen, key=lambda tag: -tag.confidence)[:top_k]


def explained(
    tags: list[Tag], heat_of: Callable[[str], Floats], grid: tuple[int, int], options: TagOptions
) -> list[Tag]:
    """With heat maps, if they were asked for. `heat_of` a label is (patches,), from 0 to 1."""
    if not options.explain:
        return tags
    return [t.model_copy(update={"heatmap": _heatmap(heat_of(t.label), grid)}) for t in tags]


def router_heat(member: LoadedClass, features: Features) -> Floats:
    """For each patch, the class's score if the image held nothing better."""
    calibration = member.file.card.calibration
    heat = calibrated(member.router.evidence(features), calibration.centre, calibration.slope)
    return np.asarray(heat)


def peak_heat(logits: Field, grid: tuple[int, int]) -> Floats:
    """For each patch, a pixel head's highest belief in it."""
    for axis, count in enumerate(grid):
        logits = np.maximum.reduceat(logits, np.arange(count) * logits.shape[axis] // count, axis)
    return np.asarray(sigmoid(logits.astype(np.float32).ravel()))


def _heatmap(heat: Floats, grid: tuple[int, int]) -> list[list[float]]:
    image = Image.fromarray(heat.reshape(grid))
    image.thumbnail((HEATMAP_SIDE, HEATMAP_SIDE), Image.Resampling.BOX, reducing_gap=None)
    rows: list[list[float]] = np.asarray(image, np.float64).round(2).tolist()
    return rows
