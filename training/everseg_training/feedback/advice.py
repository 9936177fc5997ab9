"""A learned class's measurements, in plain words."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from everseg_cascade.classes.card import Card
from everseg_registry.learn_report import Disturbance
from everseg_training.evaluation.scores import Scores
from everseg_training.feedback.layers import Placement
from everseg_training.folds import content_key

FEW_IMAGES = 10

_WEAK_IOU = 0.5
_MANY_FALSE_ALARMS = 0.1
_SUSPECT_FIT = 0.3
"""An image is suspect if its fit is below this share of the median image's."""
_MAX_NAMED = 5


def suspects(scores: Scores, photos: Sequence[Path]) -> list[Path]:
    """The images whose held-out fit is far below the median, worst first: likely mislabelled."""
    paths, positives = {content_key(p): p for p in photos}, scores.by_example.items()
    has_masks = any(one.has_mask for _, one in positives)
    fits = {
        paths[k.photo]: one.fit for k, one in positives if one.truth and one.has_mask == has_masks
    }
    if len(fits) < 4:
        return []
    limit = _SUSPECT_FIT * statistics.median(fits.values())
    return sorted((path for path, fit in fits.items() if fit < limit), key=fits.__getitem__)


def advise(card: Card, placement: Placement, suspect_names: Sequence[str]) -> list[str]:
    quality, advice = card.quality, []
    if card.head_kind is None:
        advice.append("Its labels have no masks, so it gives tags only.")
    if card.head_kind == "anomaly":
        return [f"These faults look like good parts: {_some(suspect_names)}."] * bool(suspect_names)
    if card.images < FEW_IMAGES:
        doubt = "nothing could be held out" if quality.recall is None else "these figures are rough"
        advice.append(
            f"Too few images: with {card.images} it will miss unfamiliar views, and {doubt}. "
            f"Aim for {2 * FEW_IMAGES} varied ones."
        )
    elif quality.iou is not None and quality.iou < _WEAK_IOU:
        advice.append("Its masks are weak. Add images, and check that they are labelled alike.")
    if quality.false_alarms is None and card.negatives and quality.recall is None:
        advice.append("Its false alarms are unmeasured until it has an image to hold out.")
    elif quality.false_alarms is None:
        advice.append(
            f"There were {'too few' if card.negatives else 'no'} photos without it, "
            "so its false alarms are unmeasured. "
            "Add some to the dataset, or give them as negatives."
        )
    elif quality.false_alarms > _MANY_FALSE_ALARMS:
        advice.append(
            f"It fires on {quality.false_alarms:.0%} of your photos without it. "
            "Check whether it is in them, unlabelled."
        )
    if suspect_names:
        advice.append(f"These look mislabelled, or unlike the rest: {_some(suspect_names)}.")
    if placement.apart_from:
        advice.append(
            f"Its labels overlap those of {_some(placement.apart_from)}, so it goes in a separate "
            f"layer, {placement.layer}, and both get the pixels."
        )
    return advice


def warn_of_disturbance(
    name: str, takes_from: Sequence[Disturbance], loses_to: Sequence[Disturbance]
) -> str:
    effects = [
        f"{verb} {_some([f'{one.name} (about {one.share:.0%})' for one in others])}"
        for verb, others in (("take pixels from", takes_from), ("lose pixels to", loses_to))
        if others
    ]
    return (
        f"{name} will {', and '.join(effects)}. "
        "If both should keep them, give it a layer of its own with --layer NAME."
    )


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MAX_NAMED
    return ", ".join(items[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
