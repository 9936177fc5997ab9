"""The gate: is the candidate worse than the live version, on the live version's examples?

This scores both versions, and `verdict` decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from everseg_registry.learn_options import LearnOptions
from everseg_registry.snapshot import Snapshot
from everseg_training.evaluation.held_out import score, serving_graph
from everseg_training.evaluation.scores import Scores
from everseg_training.folds import content_key
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.examples import ExampleFiles
from everseg_training.pipeline.fit import Candidate, fit, learn_by
from everseg_training.pipeline.keep import Kept
from everseg_training.pipeline.plan import recipe_of
from everseg_training.pipeline.verdict import Verdict, Version, decide
from everseg_training.training_set import FitResult, Fold, TrainingSet

_MAX_SCORED = 200
"""The most examples of each kind scored for a live version that has no stored scores on them."""
_MAX_BLAMED = 20
_BLAMED_FIT = 0.6
"""A new photo is blamed if its fit is below this share of the live version's mean fit."""


@dataclass(frozen=True)
class Decision:
    """One class's candidate, with the gate's findings on it."""

    kept: Kept
    standard: Kept
    """The examples that it was scored on."""
    candidate: Candidate
    verdict: Verdict | None = None
    """None if there is no live version with examples to compare with."""
    blame: Sequence[Path] = ()
    """The new photos that most likely caused a loss, worst first."""
    set_aside: tuple[int, ...] = ()
    """The log entries that the gate refuses."""

    @property
    def refuses(self) -> bool:
        return self.verdict is not None and self.verdict.refuses


def examples_to_score(kept: Kept, options: LearnOptions, snapshot: Snapshot, scratch: Path) -> Kept:
    """The examples to score on: `kept`, or the class's log if `--replace` came without `--add`."""
    if kept.log or not (options.replace and kept.plan.live):
        return kept
    files = ExampleFiles(snapshot.registry.example_store, {}, Path(mkdtemp(dir=scratch)))
    return Kept(kept.plan, snapshot.examples(kept.plan.name), files)


def gate(
    kept: Kept, standard: Kept, candidate: Candidate, networks: Networks, *, force: bool = False
) -> Decision:
    """Decide whether to publish the candidate, by comparing it with the live version.

    The candidate was learned from `kept`. `standard` comes from `examples_to_score`.
    """
    new, verdict, blame = candidate.learned, None, []
    if (live := kept.plan.live) and standard.log and standard.log.accepted:
        # Score against the live version's labels. Otherwise bad relabelling would pass.
        then = standard.training_set(standard.log.accepted)
        before = _live_scores(kept, then, networks)
        scored = {key.photo for key in before.by_example}
        photos = [path for path in then.photos if content_key(path) in scored]
        unseen = _by_content(new, kept.examples)
        after = score(unseen, then, networks.engine, photos, networks.confidence)
        added = [one for one in kept.used if one.state == "pending"]
        verdict = decide(Version(live.card, before), Version(new.card, after), added, force=force)
        if verdict.outcome == "worse" and kept.files:
            paths = [kept.files.path(one) for one in added]
            blame = _blame(paths, kept.examples, new, before, networks)
    batches = kept.refused | ({kept.batch} if verdict and verdict.refuses else set())
    entries = kept.log.pending_entries(batches) if kept.log else set()
    return Decision(kept, standard, candidate, verdict, blame, tuple(sorted(entries)))


def without_failing_batches(kept: Kept, networks: Networks) -> Kept:
    """Leave out each batch that was pending before this run and fails the gate on its own."""
    for batch in sorted(kept.earlier) if kept.plan.live else ():
        alone = kept.without({kept.batch, *kept.earlier} - {batch})
        candidate = fit(alone.examples, kept.plan.recipe, networks, kept.plan.placement.layer)
        if gate(alone, alone, candidate, networks).refuses:
            kept = replace(kept.without({batch}), refused=kept.refused | {batch})
    return kept


def _by_content(new: FitResult, examples: TrainingSet) -> FitResult:
    """Look up folds by content, not path. A photo that it never saw gets the full class."""
    own, whole = {content_key(path): path for path in examples.photos}, Fold(new.tensors)

    def without(photo: Path) -> Fold | None:
        return new.without(own[key]) if (key := content_key(photo)) in own else whole

    return replace(new, without=without)


def _live_scores(kept: Kept, examples: TrainingSet, networks: Networks) -> Scores:
    """The live version's stored scores if usable. Else refit it by folds, or score it as is."""
    live, engine = kept.plan.live, networks.engine
    assert live is not None
    card, photos = live.card, set(map(content_key, examples.photos))
    stored = Scores.load(live.read("scores.")).by_example
    is_its_own, recipe = "examples" in card.settings, recipe_of(card)
    # Pixel, adapter and anomaly heads score much the same on either graph.
    is_of_another_graph = card.head_kind not in {"pixel", "adapter", "anomaly"} and (
        card.settings.get("scored_on", "exact") != serving_graph(recipe.patches, engine)
    )
    if is_its_own and (card.format < 3 or is_of_another_graph):
        examples = replace(examples, patches=recipe.patches, head="patch")
        again = learn_by(recipe, examples, engine).with_settings(min_confidence=card.min_confidence)
        return score(again, examples, engine, None, networks.confidence)
    if is_its_own or any(key.photo in photos and one.truth for key, one in stored.items()):
        return Scores(stored)
    kinds = (examples.masked, examples.unmasked, examples.negatives)
    some = [path for kind in kinds for path in examples.take(kind, _MAX_SCORED)]
    whole = Fold(live.read(""))
    as_it_is = FitResult(card, whole.tensors, some, lambda _: whole)
    return score(as_it_is, examples, engine, None, networks.confidence)


def _blame(
    added: Sequence[Path], examples: TrainingSet, new: FitResult, live: Scores, networks: Networks
) -> list[Path]:
    paths = {content_key(path): path for path in added}
    scores = score(new, examples, networks.engine, added, networks.confidence)
    masked = [one.fit for one in live.by_example.values() if one.has_mask]
    usual = max(sum(masked) / len(masked), 1e-6) if masked else 1
    fits = {
        paths[key.photo]: one.fit / (usual if one.has_mask else 1)
        for key, one in scores.by_example.items()
    }
    worst = sorted(fits, key=lambda path: (fits[path], path.name))
    return ([path for path in worst if fits[path] < _BLAMED_FIT] or worst[:3])[:_MAX_BLAMED]
