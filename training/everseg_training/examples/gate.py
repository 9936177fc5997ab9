"""Is a class worse for its new examples? Both sides are judged on the old ones, held out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everseg_cascade.classes.card import Quality
from everseg_cascade.networks.engine import Engine
from everseg_training.evaluation.metrics import mean_of, pooled_gain, soft_overlap
from everseg_training.learners import held_out_answers
from everseg_training.training_set import HeldOut, Target, TrainingSet

_STANDARD_ERRORS = 2
_MIN_LOSS = 0.015
"""A smaller loss passes, however consistent it is."""
_MAX_HEAD_LOSS = 0.1
"""A larger loss fails, however uneven: among few photos, ruining one or two looks like noise."""
_MIN_PHOTOS = 3
_MOST_BLAMED = 20


@dataclass(frozen=True)
class Judgement:
    before: Quality
    after: Quality
    worse: bool
    blame: list[Path]
    """New photos, those that fit the rest worst first."""


def judge(
    old: TrainingSet, new: TrainingSet, added: Collection[Path], engine: Engine
) -> Judgement | None:
    """None where the old examples are too few to hold any out."""
    before, after = held_out_answers(old, engine), held_out_answers(new, engine)
    positives = [path for path in (*old.masked, *old.unmasked) if path in before and path in after]
    negatives = [path for path in old.negatives if path in before and path in after]
    if not positives:
        return None
    # By the old labels, or a batch that spoils them would be its own judge.
    masked = {path: old.masked[path]() for path in positives if path in old.masked}
    sides = [_measures(answers, masked, positives, negatives) for answers in (before, after)]
    worse = False
    for kind in ("iou", "head") if masked else ("presence",):
        if len(sides[0][kind]) >= _MIN_PHOTOS:
            gain, noise = pooled_gain(sides[0][kind], sides[1][kind])
            allowed = max(_STANDARD_ERRORS * noise, _MIN_LOSS)
            worse |= -gain > (min(allowed, _MAX_HEAD_LOSS) if kind == "head" else allowed)
    qualities = [
        Quality(
            iou=_ratio(side["iou"]) if masked else None,
            recall=mean_of([answers[path].present for path in positives]),
            false_alarms=mean_of([answers[path].present for path in negatives]),
        )
        for side, answers in zip(sides, (before, after), strict=True)
    ]
    usual = _ratio(sides[0]["head"]) if masked else 1
    return Judgement(
        qualities[0], qualities[1], worse, _blame(new, added, after, usual) if worse else []
    )


def _measures(
    answers: Mapping[Path, HeldOut],
    masked: Mapping[Path, Target],
    positives: Sequence[Path],
    negatives: Sequence[Path],
) -> dict[str, list[tuple[float, float]]]:
    """Each is a numerator and a denominator for each photo.

    `iou` is what users get. `head` leaves out presence, whose flips make that one noisy.
    """
    overlaps = {path: _overlap(answers[path], target) for path, target in masked.items()}
    iou = [
        (both, either) if answers[p].present else (0, true)
        for p, (both, either, true) in overlaps.items()
    ]
    iou += [(0, (answers[path].union or 0)) for path in negatives]
    presence = [(answers[p].present / len(positives), 1 / len(positives)) for p in positives]
    presence += [((not answers[p].present) / len(negatives), 1 / len(negatives)) for p in negatives]
    head = [(both / either, 1.0) for both, either, true in overlaps.values() if true]
    return {"iou": iou, "head": head, "presence": presence}


def _overlap(answer: HeldOut, target: Target) -> tuple[float, float, float]:
    """The intersection, the union and the true area, as shares of the photo."""
    if answer.logits is None:
        return 0, float(target.mask.mean()), float(target.mask.mean())
    rows, columns = answer.logits.shape
    share, labelled = target.on_grid((rows, columns))
    both, either = soft_overlap(answer.logits.ravel(), share, labelled) / len(share)
    return float(both), float(either), float(share @ labelled / len(share))


def _ratio(pairs: Sequence[tuple[float, float]]) -> float:
    above, below = np.reshape(pairs, (-1, 2)).sum(0)
    return min(float(above / max(below, 1e-12)), 1)


def _blame(
    new: TrainingSet, added: Collection[Path], answers: Mapping[Path, HeldOut], usual: float
) -> list[Path]:
    negatives, masked = set(new.negatives), new.masked

    def fit(path: Path) -> float:
        if path in masked:
            both, either, _ = _overlap(answers[path], masked[path]())
            return both / max(either * usual, 1e-12)
        return 1 - answers[path].confidence if path in negatives else answers[path].confidence

    fits = {path: fit(path) for path in added if path in answers}
    worst = sorted(fits, key=lambda path: (fits[path], path.name))
    return ([path for path in worst if fits[path] < 0.6] or worst[:3])[:_MOST_BLAMED]
