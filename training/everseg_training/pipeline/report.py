"""The report that `learn` gives for each class."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from everseg_registry.blobs import digest_of
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Growth, Learning
from everseg_training.feedback.advice import advise, suspects
from everseg_training.feedback.contested import Contested
from everseg_training.feedback.cost import added_ms
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.channels import warn_of_mixed_channels
from everseg_training.pipeline.gate import Decision
from everseg_training.pipeline.previews import previews


def report(
    decisions: Sequence[Decision],
    contested: Sequence[Contested],
    options: LearnOptions,
    networks: Networks,
) -> Learning:
    refused = any(decision.refuses for decision in decisions)
    # A refused version's advice would mislead.
    withheld: dict[str, object] = {"advice": [], "min_confidence": None} if refused else {}
    classes = [
        _described(one, options, networks).model_copy(update=pixels._asdict() | withheld)
        for one, pixels in zip(decisions, contested, strict=True)
    ]
    warnings = dict.fromkeys(warning for one in decisions for warning in _warnings(one, options))
    return Learning(release=None, classes=classes, warnings=list(warnings), refused=refused)


def _described(decision: Decision, options: LearnOptions, networks: Networks) -> ClassReport:
    kept, candidate = decision.kept, decision.candidate
    card, live, verdict = candidate.learned.card, kept.plan.live, decision.verdict
    # Name photos relative to their common folder, since a scratch path means nothing to the user.
    photos = [path.absolute() for path in candidate.learned.held_out]
    positives = set(photos).difference(path.absolute() for path in kept.examples.negatives)
    root = os.path.commonpath([path.parent for path in positives] or [Path("/")])
    doubted = [path.relative_to(root).as_posix() for path in suspects(candidate.scores, photos)]
    is_worse = verdict is not None and verdict.outcome == "worse"
    if is_worse:  # A bad batch makes the good photos fit badly too.
        doubted = []
    growth = (kept.log or verdict) and Growth(
        added=sum(one.state == "pending" for one in kept.used),
        batch=kept.batch,
        after=verdict and verdict.after,
        worse=is_worse,
        outcome=verdict and verdict.outcome,
        reason=verdict and verdict.reason,
        set_aside=sorted(kept.refused),
        blame=[path.name for path in decision.blame],
        previews=list(previews(kept, candidate, networks)) if options.dry_run and kept.log else [],
    )
    return ClassReport(
        name=card.name,
        file=None,
        digest=digest_of(candidate.file),
        layer=card.layer,
        images=card.images,
        negatives=card.negatives,
        tag_only=card.head_kind is None,
        head_kind=card.head_kind,
        quality=card.quality,
        before=(verdict and verdict.before) or (live and live.card.quality),
        growth=growth,
        min_confidence=card.min_confidence,
        added_ms=added_ms(candidate.learned, kept.examples, networks.engine),
        suspects=doubted,
        advice=[*candidate.learned.remarks, *advise(card, kept.plan.placement, doubted)],
    )


def _warnings(decision: Decision, options: LearnOptions) -> Iterator[str]:
    kept, card = decision.kept, decision.candidate.learned.card
    yield from kept.plan.warnings
    yield from _replacement_warnings(decision, options)
    yield from warn_of_mixed_channels(card, kept.examples.photos)


def _replacement_warnings(decision: Decision, options: LearnOptions) -> Iterator[str]:
    """Warn of what the live version has, and its replacement lacks."""
    kept, log = decision.kept, decision.standard.log
    if kept.plan.live is None:
        return
    name, live, new = kept.plan.live_name, kept.plan.live.card, decision.candidate.learned.card
    for batch in sorted(kept.refused):
        yield (
            f"batch {batch} of {name!r} was waiting from before, and would make it worse on its "
            "own, so it was left out of this version"
        )
    if options.add and not options.replace and "examples" not in live.settings:
        yield (
            f"the live version of {name!r} was not learned from its kept examples, and this one "
            "is. To start from the live version's photos instead, give them with --add --replace"
        )
    if live.head_kind and not new.head_kind:
        yield f"{name!r} has masks in its live version, and its replacement only tags"
    if options.replace and new.images < live.images:
        yield (
            f"{name!r} is learned from fewer photos than its live version, {new.images} against "
            f"{live.images}: --replace uses only those given, and --add keeps earlier ones"
        )
    if options.replace and not options.add and log and log.history:
        yield f"the kept examples of {name!r} are left as they are, unused by this version"
