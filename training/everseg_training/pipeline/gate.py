"""The gate: is the candidate worse than the live version, on the live version's examples?"""

from dataclasses import dataclass, replace
from pathlib import Path

from everseg_cascade.classes.card import Quality
from everseg_training.evaluation.held_out import score
from everseg_training.evaluation.scores import Scores
from everseg_training.folds import content_key
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.fit import Candidate, learn_by
from everseg_training.pipeline.keep import Kept
from everseg_training.pipeline.plan import recipe_of
from everseg_training.training_set import FitResult, Fold, TrainingSet

_MOST_SCORED = 200
"""Of each kind of example, by a live version that was not learned from them."""
_MOST_BLAMED = 20
_BLAMED_FIT = 0.6
"""Of the live version's usual fit."""


@dataclass(frozen=True)
class Prediction:
    before: Quality
    after: Quality
    worse: bool
    blame: list[Path]
    """New photos, those that fit the rest worst first."""


def gate(kept: Kept, candidate: Candidate, networks: Networks) -> Prediction | None:
    """None where there is no live version to add to, or too little to hold any out."""
    return _judge(kept, candidate.learned, networks)


def screened(kept: Kept, networks: Networks) -> Kept:
    """Without the batches that were waiting before this run, and that fail on their own."""
    for batch in sorted(kept.earlier) if kept.plan.live else ():
        alone = kept.without({kept.batch, *kept.earlier} - {batch})
        verdict = _judge(
            alone, learn_by(kept.plan.recipe, alone.examples, networks.engine), networks
        )
        if verdict and verdict.worse:
            kept = replace(kept.without({batch}), refused=kept.refused | {batch})
    return kept


def _judge(kept: Kept, new: FitResult, networks: Networks) -> Prediction | None:
    plan, log = kept.plan, kept.log
    if log is None or plan.live is None or plan.batch is None or plan.batch.options.replace:
        return None
    # By the labels then, or a batch that spoils them would be its own judge.
    then = kept.training_set(log.accepted)
    before = _live_scores(kept, then, networks)
    scored = {key.photo for key in before.by_example}
    photos = [path for path in then.photos if content_key(path) in scored]
    after = score(new, then, networks.engine, photos, networks.confidence).on(before)
    before = before.on(after)
    loses_masks = plan.live.card.head_kind is not None and new.card.head_kind is None
    if not loses_masks and not any(one.truth for one in before.by_example.values()):
        return None
    added = {one.kind for one in kept.used if one.state == "pending"}
    is_corrected = "negative" in added and "mask" not in added
    worse = loses_masks or after.is_worse_than(before, is_corrected=is_corrected)
    blame = _blame(kept, new, before, networks) if worse else []
    return Prediction(before.quality(), after.quality(), worse, blame)


def _live_scores(kept: Kept, examples: TrainingSet, networks: Networks) -> Scores:
    """Those in its file. Else it is scored now: learned again without each fold, or as it is."""
    live, engine = kept.plan.live, networks.engine
    assert live is not None
    photos = set(map(content_key, examples.photos))
    stored = Scores.load(live.read("scores.")).by_example
    is_its_own = "examples" in live.card.settings
    if is_its_own and live.card.format < 3:
        recipe = recipe_of(live.card)
        quick = live.card.head_kind == "ridge"
        examples = replace(examples, patches=recipe.patches, quick=quick, head="patch")
        return score(
            learn_by(recipe, examples, engine), examples, engine, None, networks.confidence
        )
    if is_its_own or any(key.photo in photos and one.truth for key, one in stored.items()):
        return Scores(stored)
    kinds = (examples.masked, examples.unmasked, examples.negatives)
    some = [path for kind in kinds for path in examples.take(kind, _MOST_SCORED)]
    whole = Fold(live.read(""))
    as_it_is = FitResult(live.card, whole.tensors, some, lambda _: whole)
    return score(as_it_is, examples, engine, None, networks.confidence)


def _blame(kept: Kept, new: FitResult, live: Scores, networks: Networks) -> list[Path]:
    assert kept.files is not None
    added = {
        content_key(p): p for p in (kept.files.path(o) for o in kept.used if o.state == "pending")
    }
    scores = score(new, kept.examples, networks.engine, added.values(), networks.confidence)
    masked = [one.fit for one in live.by_example.values() if one.has_mask]
    usual = max(sum(masked) / len(masked), 1e-6) if masked else 1
    fits = {
        added[key.photo]: one.fit / (usual if one.has_mask else 1)
        for key, one in scores.by_example.items()
    }
    worst = sorted(fits, key=lambda path: (fits[path], path.name))
    return ([path for path in worst if fits[path] < _BLAMED_FIT] or worst[:3])[:_MOST_BLAMED]
