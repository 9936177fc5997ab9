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
_PHOTOS_FOR_AN_ERROR = 3
"""Fewer have no standard error to speak of, so only a large loss fails."""
_PHOTOS_TO_TELL = 5
"""Fewer never show that a version is no worse."""
_IOU_SPREAD = 0.15
"""The usual standard deviation of the change in one photo's IoU."""
_YES_OR_NO_SPREAD = 0.75
"""With this, no change in n photos rules out a change in about 3 / n of all: the rule of three."""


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
    """The new version is worse, and was not forced."""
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
        is_beyond_chance = len(weights) >= _PHOTOS_FOR_AN_ERROR and -gain > _STANDARD_ERRORS * error
        if -gain > (self.small_loss * leeway if is_beyond_chance else self.large_loss):
            return "worse"
        may_lose = margin(error, weights, self.spread) - gain
        can_tell = len(weights) >= _PHOTOS_TO_TELL and may_lose <= self.large_loss
        return "no_worse" if can_tell else "too_few"


def _pooled(scores: Sequence[Score]) -> list[tuple[float, float]]:
    return [(score.intersection, score.union) for score in scores]


def _own(scores: Sequence[Score]) -> list[tuple[float, float]]:
    """It leaves out presence, whose flips make the pooled IoU noisy."""
    return [(score.own_iou, 1) for score in scores if score.has_mask]


def _balanced(scores: Sequence[Score]) -> list[tuple[float, float]]:
    counts = np.bincount([bool(score.truth) for score in scores])
    weights = [1 / counts[int(score.truth)] for score in scores]
    return [((s.present == s.truth) * w, w) for s, w in zip(scores, weights, strict=True)]


def _silent(scores: Sequence[Score]) -> list[tuple[float, float]]:
    return [(not score.present, 1) for score in scores if not score.truth]


_OF_MASKS = (
    _Measure("IoU", _own, 0.015, 0.1, _IOU_SPREAD),
    _Measure("IoU", _pooled, 0.015, 0.2, _IOU_SPREAD),
)
_OF_TAGS = (_Measure("accuracy", _balanced, 0.015, 0.2, _YES_OR_NO_SPREAD),)
_FALSE_ALARMS = _Measure("false alarms", _silent, 0.05, 0.25, _YES_OR_NO_SPREAD)


def decide(
    live: Version, new: Version, added: Collection[StoredExample], *, force: bool
) -> Verdict:
    """On the examples that both were scored on. `added` are those that only `new` learned from."""
    before, after = live.scores.on(new.scores), new.scores.on(live.scores)
    old, now = ([*side.by_example.values()] for side in (before, after))
    # An anomaly head may have good parts alone, and is then held to its false alarms.
    is_comparable = any(score.truth or live.card.head_kind == "anomaly" for score in old)
    outcome: Outcome
    if live.card.head_kind is not None and new.card.head_kind is None:
        outcome, reason = "worse", "It is worse: it has lost its masks."
    elif not is_comparable:
        outcome = "too_few"
        reason = "Too few photos to tell whether it is worse: both versions hold out none."
    else:
        # "No" answers make masks tighter, and gain on photos that the live version never had.
        kinds = {one.kind for one in added}
        leeway = 2 if "negative" in kinds and "mask" not in kinds else 1
        outcome, reason = _compare(old, now, leeway)
    figures = (before.quality(), after.quality()) if is_comparable else (None, None)
    return Verdict(outcome, reason, outcome == "worse" and not force, *figures)


def _compare(before: Sequence[Score], after: Sequence[Score], leeway: float) -> tuple[Outcome, str]:
    of_class = _OF_MASKS if any(score.has_mask for score in before) else _OF_TAGS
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
