"""What `learn` says of each class."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from everseg_cascade.classes.card import Card
from everseg_registry.blobs import digest_of
from everseg_registry.learn_report import Disturbance, LearnedClass
from everseg_training.feedback.advice import advise, suspects
from everseg_training.feedback.layers import Placement
from everseg_training.training_set import Learned, Recipe


def report_on(
    learned: Learned, file: Path, placement: Placement, takes_from: list[Disturbance]
) -> LearnedClass:
    card = learned.card
    # Relative to what the images share, since an unpacked zip's folder means nothing to the user.
    root = os.path.commonpath([image.absolute().parent for image in learned.fits] or [Path("/")])
    doubted = [image.absolute().relative_to(root).as_posix() for image in suspects(learned)]
    return LearnedClass(
        name=card.name,
        file=None,
        digest=digest_of(file),
        layer=card.layer,
        images=card.images,
        negatives=card.negatives,
        tag_only=card.head_kind is None,
        quality=card.quality,
        min_confidence=cast("float | None", card.settings.get("min_confidence")),
        suspects=doubted,
        takes_from=takes_from,
        advice=advise(card, placement, doubted),
    )


def on_replacing(
    name: str, live: Card, new: Card, *, has_examples: bool, recipe: Recipe
) -> Iterator[str]:
    """Warnings of what the live version has, and its replacement lacks."""
    if live.head_kind and not new.head_kind:
        yield f"{name!r} has masks in its live version, and its replacement only tags"
    if recipe.replace and new.images < live.images:
        yield (
            f"{name!r} is learned from fewer photos than its live version, {new.images} against "
            f"{live.images}: --replace uses only those given, and --add keeps earlier ones"
        )
    if has_examples and recipe.replace and not recipe.add:
        yield f"the kept examples of {name!r} are left as they are, unused by this version"
