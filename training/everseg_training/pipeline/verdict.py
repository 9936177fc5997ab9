"""The gate's decision, from two versions' scores on the same photos. It runs no network."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from everseg_cascade.classes.card import Card, Quality
from everseg_cascade.classes.classfile import ClassFile
from everseg_registry.examples.model import StoredExample
from everseg_registry.learn_report import Outcome
from everseg_training.evaluation.margins import margin
from everseg_training.evaluation.metrics import pooled_gain
from everseg_training.evaluation.scores import Score, Scores

_STANDARD_ERRORS = 2
_MIN_PHOTOS_FOR_ERROR = 3
"""With fewer photos than this the standard error is meaningless, so only a large loss fails."""
_MIN_PHOTOS_FOR_NO_WORSE = 5
"""With fewer photos than this, a version is never reported as no worse."""
_IOU_SPREAD = 0.15
"""The usual standard deviation of the change in one photo's IoU."""
_YES_OR_NO_SPREAD = 0.75
"""The prior spread of a yes-or-no measure, chosen so that its margin is about the rule of three: no
change in n photos rules out a change in more than 3 / n of all photos.
"""


@dataclass(frozen=True)
class Version:
    card: Card
    scores: Scores

    @classmethod
    def stored(cls, file: ClassFile) -> "Version":
        return cls(file.card, Scores.load(file.read("scores.")))


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    """A sentence for the report."""
    refuses: bool
    """Whether the new version is worse and was not forced."""
    before: Quality | None
    after: Quality | None
    """Both are None where no photo with the class could be compared."""


@dataclass(frozen=True)
class _Measure:
    """A ratio of sums over photos. Higher is better."""

    name: str
    terms: Callable[[Sequence[Score]], list[tuple[float, float]]]
    """A numerator and a denominator for each photo that counts."""
    small_loss: float
    """A smaller loss passes, however consistent it is."""
    large_loss: float
    """A larger loss fails, however uneven: among few photos, ruining one looks like noise."""
    spread: float

    def outcome(self, before: Sequence[Score], after: Sequence[Score], leeway: float) -> Outcome:
        old, new = self.terms(before), self.terms(after)
        gain, error = pooled_gain(old, new)
        weights = [weight for _, weight in old if weight]
        is_beyond_chance = (
            len(weights) >= _MIN_PHOTOS_FOR_ERROR and -gain > _STANDARD_ERRORS * error
        )
        if -gain > (self.small_loss * leeway if is_beyond_chance else self.large_loss):
            return "worse"
        may_lose = margin(error, weights, self.spread) - gain
        can_tell = len(weights) >= _MIN_PHOTOS_FOR_NO_WORSE and may_lose <= self.large_loss
        return "no_worse" if can_tell else "too_few"


def _pooled_iou(scores: Sequence[Score]) -> list[tuple[float, float]]:
    return [(score.intersection, score.union) for score in scores]


def _own_iou(scores: Sequence[Score]) -> list[tuple[float, float]]:
    """The heads' mean IoU. It ignores presence, whose flips make the pooled IoU noisy."""
    return [(score.own_iou, 1) for score in scores if score.has_mask]


def _balanced_accuracy(scores: Sequence[Score]) -> list[tuple[float, float]]:
    counts = np.bincount([bool(score.truth) for score in scores])
    weights = [1 / counts[int(score.truth)] for score in scores]
    return [((s.present == s.truth) * w, w) for s, w in zip(scores, weights, strict=True)]


def _true_negatives(scores: Sequence[Score]) -> list[tuple[float, float]]:
    return [(not score.present, 1) for score in scores if not score.truth]


_MASK_MEASURES = (
    _Measure("IoU", _own_iou, 0.015, 0.1, _IOU_SPREAD),
    _Measure("IoU", _pooled_iou, 0.015, 0.2, _IOU_SPREAD),
)
_TAG_MEASURES = (_Measure("accuracy", _balanced_accuracy, 0.015, 0.2, _YES_OR_NO_SPREAD),)
_FALSE_ALARMS = _Measure("false alarms", _true_negatives, 0.05, 0.25, _YES_OR_NO_SPREAD)


def decide(
    live: Version, new: Version, added: Collection[StoredExample], *, force: bool
) -> Verdict:
    """Compare two versions on their shared examples. Only `new` learned from `added`."""
    before, after = live.scores.on(new.scores), new.scores.on(live.scores)
    old, now = ([*side.by_example.values()] for side in (before, after))
    # An anomaly head may have only good parts, and is then judged by its false alarms.
    is_comparable = any(score.truth or live.card.head_kind == "anomaly" for score in old)
    outcome: Outcome
    if live.card.head_kind is not None and new.card.head_kind is None:
        outcome, reason = "worse", "It is worse: it has lost its masks."
    elif not is_comparable:
        outcome = "too_few"
        reason = (
            "Too few photos to tell whether it is worse: no photo was held out by both versions."
        )
    else:
        # Allow more loss after "no" answers: they tighten masks, and their gain shows only on new
        # photos.
        kinds = {one.kind for one in added}
        leeway = 2 if "negative" in kinds and "mask" not in kinds else 1
        outcome, reason = _compare(old, now, leeway)
    figures = (before.quality(), after.quality()) if is_comparable else (None, None)
    return Verdict(outcome, reason, outcome == "worse" and not force, *figures)


def _compare(before: Sequence[Score], after: Sequence[Score], leeway: float) -> tuple[Outcome, str]:
    of_class = _MASK_MEASURES if any(score.has_mask for score in before) else _TAG_MEASURES
    measures = [*of_class] * any(score.truth for score in before)
    measures += [_FALSE_ALARMS] * any(not score.truth for score in before)
    outcomes = [(measure.name, measure.outcome(before, after, leeway)) for measure in measures]

    def names(wanted: Outcome) -> str:
        return " and ".join(dict.fromkeys(name for name, found in outcomes if found == wanted))

    if worse := names("worse"):
        return "worse", f"Its {worse} got worse."
    if unknown := names("too_few"):
        return "too_few", f"Too few photos to tell whether its {unknown} got worse."
    return "no_worse", f"Its {names('no_worse')} got no worse."
