"""An evaluation as one self-contained HTML page, with no script and nothing to fetch."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from everseg_cascade.inference import Inference
from everseg_core.arrays import Bools
from everseg_core.drawing.overlay import OverlayShape, overlay
from everseg_core.masks.crops import Crop
from everseg_datasets import Sample
from everseg_training.cache import derived_from
from everseg_training.evaluation.comparison import Comparison
from everseg_training.evaluation.counting import FEWEST, Count
from everseg_training.evaluation.metrics import precision_recall
from everseg_training.evaluation.scoring import Scorecard, TagResult
from everseg_training.features import encode_as_served

WORST_IMAGES = 12

_THUMBNAIL = (480, 480)
_CURVE_POINTS = 200

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class _Panel:
    """One image's labels, or the release's answer for it."""

    names: list[str]
    jpeg: str
    """The overlay, as a base64 JPEG."""


def write_report(
    path: Path, title: str, card: Scorecard, change: Comparison | None, warnings: Sequence[str] = ()
) -> None:
    worst = sorted(card.image_scores, key=lambda scored: scored[0])[:WORST_IMAGES]
    counted = defaultdict(list)
    for name, counts in card.counts.by_class.items():
        for one in counts:
            counted[one.photo].append((name, one))
    page = _TEMPLATES.get_template("report.html").render(
        title=title.strip(),
        result=card.summary(),
        change=change,
        warnings=warnings,
        labels=["background", *card.masked] if card.masked else [],
        confusion=(100 * card.pixels.confusion / np.maximum(card.pixels.true, 1)[:, None]).tolist(),
        curves={
            name: _curve(seen) for name, seen in card.outcomes.items() if any(o.truth for o in seen)
        },
        counts={name: _scatter(seen) for name, seen in card.counts.by_class.items() if seen},
        counted=counted,
        fewest=FEWEST,
        worst=[(sample.image.name, score, _side_by_side(card, sample)) for score, sample in worst],
    )
    path.write_text(page, "utf-8", errors="replace")


def _curve(seen: list[TagResult]) -> str:
    """SVG points in a box of 100 by 100, with recall to the right and precision upward."""
    precision, recall = precision_recall([o.truth for o in seen], [o.confidence for o in seen])
    rises = np.flatnonzero(np.diff(recall, prepend=0))
    kept = np.unique(rises[np.linspace(0, len(rises) - 1, _CURVE_POINTS).astype(int)])
    starts = [0, *recall[kept][:-1]]
    return " ".join(
        f"{100 * x:.1f},{100 - 100 * precision[index]:.1f}"
        for start, index in zip(starts, kept, strict=True)
        for x in (start, recall[index])
    )


def _scatter(counts: list[Count]) -> tuple[int, list[tuple[float, float, list[Count]]]]:
    """The axes' maximum, and points in a box of 100 by 100, each with the photos at that point."""
    end = max(max(one.true, one.counted) for one in counts)
    places = defaultdict(list)
    for one in counts:
        places[100 * one.true / end, 100 - 100 * one.counted / end].append(one)
    return end, [(x, y, photos) for (x, y), photos in places.items()]


def _side_by_side(card: Scorecard, sample: Sample) -> tuple[_Panel, _Panel]:
    cascade = card.cascade
    inference = Inference(*encode_as_served(cascade.engine, sample.image, card.options.patches))
    image = inference.photo.decode()
    image.thumbnail(_THUMBNAIL)
    own_ids = {member.name: member.id for member in cascade.members}
    ids = {name: own_ids.get(own, 0) for own, name in card.names.items()}

    def drawn(names: list[str], masks: dict[str, Bools]) -> _Panel:
        small = [
            OverlayShape(
                name, ids[name], Crop(np.asarray(Image.fromarray(mask).resize(image.size)))
            )
            for name, mask in masks.items()
            if name in ids
        ]
        buffer = io.BytesIO()
        overlay(image, small).save(buffer, "JPEG", quality=80)
        return _Panel(
            sorted(n for n in names if n in ids), base64.b64encode(buffer.getvalue()).decode()
        )

    true_masks = {} if sample.read_masks is None else dict(sample.read_masks().by_class)
    with derived_from(sample.image):
        answer = cascade.segment(inference, card.options)
        tags = cascade.tags(inference, card.tag_options).tags
    segments = answer.segments if card.masked else []
    return drawn(list(sample.present), true_masks), drawn(
        [card.names[tag.label] for tag in tags if tag.present and tag.label in card.names],
        {card.names[s.label]: s.mask for s in segments if s.label in card.names},
    )
