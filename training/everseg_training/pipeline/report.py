"""What `learn` says of each class, and the files that go with it."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from everseg_cascade.classes.classfile import SUFFIX
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo
from everseg_core.names import file_stem
from everseg_core.options import SegmentOptions
from everseg_registry.blobs import digest_of
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Disturbance, Growth, Learning, Preview
from everseg_registry.pending import PendingRelease
from everseg_training.cache import derived_from
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from everseg_training.evaluation.held_out import asked_detail
from everseg_training.feedback.advice import advise, suspects, warn_of_disturbance
from everseg_training.feedback.contested import measure_contested
from everseg_training.feedback.cost import added_ms
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.inputs import Request
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.channels import warn_of_mixed_channels
from everseg_training.pipeline.fit import Candidate
from everseg_training.pipeline.gate import Decision
from everseg_training.pipeline.keep import Kept
from everseg_training.progress import say
from everseg_training.training_set import pooled

_PREVIEWS, _PREVIEW_SIDE = 8, 320


def report(
    request: Request,
    kept: Sequence[Kept],
    candidates: Sequence[Candidate],
    decisions: Sequence[Decision],
    networks: Networks,
    folder: Path,
) -> PendingRelease:
    options, newest = request.options, networks.release
    refused = any(decision.refuses for decision in decisions)
    disturbance = _disturbance(kept, candidates, networks)
    classes, warnings, files, set_aside = [], [], [], {}
    for one, candidate, decision in zip(kept, candidates, decisions, strict=True):
        name = one.plan.name
        files.append(folder / (file_stem(name) + SUFFIX))
        files[-1].write_bytes(candidate.file)
        learned = _described(one, candidate, decision, options, networks)
        update: dict[str, object] = {**disturbance.get(name, {})}
        if refused:  # A refused version's advice would mislead.
            update |= {"advice": [], "min_confidence": None}
        classes.append(learned.model_copy(update=update))
        warnings += [*one.plan.warnings, *_on_replacing(one, candidate, options, networks)]
        warnings += warn_of_mixed_channels(candidate.learned.card, one.examples.photos)
        if decision.set_aside:
            set_aside[name] = decision.set_aside
    warnings = list(dict.fromkeys(warnings))
    placed = {one.plan.name for one in kept if options.layer or one.plan.placement.is_chosen}
    return PendingRelease(
        learning=Learning(release=None, classes=classes, warnings=warnings, refused=refused),
        after=newest.number if newest else 0,
        stay=tuple(one.plan.name for one in kept if one.plan.name not in placed),
        set_aside=set_aside,
        files=tuple(files),
    )


def _described(
    kept: Kept,
    candidate: Candidate,
    decision: Decision,
    options: LearnOptions,
    networks: Networks,
) -> ClassReport:
    card, live, verdict = candidate.learned.card, kept.plan.live, decision.verdict
    # Relative to what the images share, since an unpacked zip's folder means nothing to the user.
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
        previews=list(_previews(kept, candidate, networks)) if options.dry_run and kept.log else [],
    )
    return ClassReport(
        name=card.name,
        file=None,
        digest=digest_of(candidate.file),
        layer=card.layer,
        images=card.images,
        negatives=card.negatives,
        tag_only=card.head_kind is None,
        quality=card.quality,
        before=(verdict and verdict.before) or (live and live.card.quality),
        growth=growth,
        min_confidence=card.min_confidence,
        added_ms=added_ms(candidate.learned, kept.examples, networks.engine),
        suspects=doubted,
        advice=[*candidate.learned.remarks, *advise(card, kept.plan.placement, doubted)],
    )


def _on_replacing(
    kept: Kept, candidate: Candidate, options: LearnOptions, networks: Networks
) -> Iterator[str]:
    """Warnings of what the live version has, and its replacement lacks."""
    if kept.plan.live is None:
        return
    examples = networks.registry.examples(kept.plan.name, networks.release)
    name, live, new = examples.name, kept.plan.live.card, candidate.learned.card
    for batch in sorted(kept.refused):
        yield (
            f"batch {batch} of {name!r} was waiting from before, and would make it worse on its "
            "own, so this version is without it"
        )
    if options.add and not options.replace and "examples" not in live.settings:
        yield (
            f"the live version of {name!r} was not learned from its kept examples, and this one "
            "is: give its photos with --add --replace to start afresh from those"
        )
    if live.head_kind and not new.head_kind:
        yield f"{name!r} has masks in its live version, and its replacement only tags"
    if options.replace and new.images < live.images:
        yield (
            f"{name!r} is learned from fewer photos than its live version, {new.images} against "
            f"{live.images}: --replace uses only those given, and --add keeps earlier ones"
        )
    if options.replace and not options.add and examples.read().history:
        yield f"the kept examples of {name!r} are left as they are, unused by this version"


def _previews(kept: Kept, candidate: Candidate, networks: Networks) -> Iterator[Preview]:
    """The newest examples, as the live version and the next one answer them."""
    assert kept.files is not None
    engine, card = networks.engine, candidate.learned.card
    live = [m for m in networks.live_members if m.file is kept.plan.live]
    sides = [
        cascade_of(side, engine, arbiter_of(side, engine)) if side and side[0].has_head else None
        for side in (live, [member_of(candidate.file, 1, engine, card.layer)])
    ]
    options = SegmentOptions.checked(detail=asked_detail(kept.examples))
    for one in sorted(kept.used, key=lambda one: (-one.version, one.kind != "mask"))[:_PREVIEWS]:
        photo = Photo.from_path(path := kept.files.whole(one))
        columns, rows = (math.ceil(side * _PREVIEW_SIDE / max(photo.size)) for side in photo.size)
        with derived_from(path):
            found = [side.segment(photo, options).segments if side else [] for side in sides]
        before, after = (
            Rle.encode(pooled(segments[0].mask, (rows, columns)).reshape(rows, columns) > 0.25)
            if segments
            else None
            for segments in found
        )
        yield Preview(photo=one.photo, name=one.name, live=before, next=after)


def _disturbance(
    kept: Sequence[Kept], candidates: Sequence[Candidate], networks: Networks
) -> Mapping[str, Mapping[str, list[Disturbance]]]:
    """By class, its report's `takes_from` and `loses_to`."""
    if networks.live is None:
        return {}
    draft, cards = networks.registry.draft(networks.release), (c.learned.card for c in candidates)
    members = [
        member_of(candidate.file, draft.reserve(card.name), networks.engine, card.layer)
        for candidate, card in zip(candidates, cards, strict=True)
    ]
    estimated, found = estimate_disturbance(networks.live, members), {}
    for one, member in zip(kept, members, strict=True):
        photos, detail = one.examples.masked, asked_detail(one.examples)
        measured, loses_to = measure_contested(networks.live, member, photos, detail)
        takes_from = sorted(estimated[member.name] + measured, key=lambda loser: -loser.share)
        if takes_from or loses_to:
            say(warn_of_disturbance(member.name, takes_from, loses_to))
        found[member.name] = {"takes_from": takes_from, "loses_to": loses_to}
    return found
