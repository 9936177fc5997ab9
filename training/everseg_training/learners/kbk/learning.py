"""`learn --method kbk`: the newest release's tagger learns some more classes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.classes.card import Quality
from everseg_cascade.engine import Engine
from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_core.errors import ConflictError, ParameterError
from everseg_core.names import DEFAULT_LAYER, name_key
from everseg_datasets import Dataset, Sample
from everseg_datasets.report import listing
from everseg_registry.blobs import digest_of
from everseg_registry.learn_report import ClassReport, Learning
from everseg_registry.pending import PendingRelease, TaggerStep
from everseg_registry.snapshot import Snapshot
from everseg_training.inputs import Request
from everseg_training.learners.kbk.network import ROWS
from everseg_training.learners.kbk.settings import KbkSettings
from everseg_training.learners.kbk.step import check_continues, learn_step
from everseg_training.learners.kbk.tokens import (
    ABSENT,
    PRESENT,
    TaggedTokens,
    TagMatrix,
    labels_of,
    read_tokens,
)
from everseg_training.training_set import Answers, Recipe, training_set_for

_KIND = "kbk"
_ADVICE = "It belongs to the KBK tagger: ask for it with tagger=kbk. Later steps may change it."


def train_tagger(
    request: Request, snapshot: Snapshot, engine: Engine, folder: Path
) -> PendingRelease:
    [dataset], options, recipe = (
        request.datasets,
        request.options,
        Recipe.asked(request.options, Recipe()),
    )
    registry, newest = snapshot.registry, snapshot.release
    if newest is not None and not options.dry_run:
        newest.require_newest(options.if_release)
    settings = KbkSettings.without(options.without, replay=options.replay, seed=recipe.seed)
    base = None if newest is None else newest.artifacts.taggers.get(_KIND)
    names, previous = dataset.select(options.classes), None
    if base is not None:
        previous = KbkFile.from_bytes(registry.blobs.path(base).read_bytes(), engine.identity)
        check_continues(previous, settings)
        previous = _without(previous, names, replace=options.replace)
    paths, labels = _labelled(dataset, names, recipe, request.answers)
    tokens = TaggedTokens(read_tokens(engine, paths, recipe.patches).astype(np.float32), labels)
    tagger = learn_step(previous, names, tokens, settings, engine)
    file = folder / _KIND
    file.write_bytes(tagger.to_bytes())
    digest = digest_of(file)
    classes = [
        ClassReport(
            name=name,
            file=None,
            digest=digest,
            layer=DEFAULT_LAYER,
            images=int((column == PRESENT).sum()),
            negatives=int((column == ABSENT).sum()),
            tag_only=True,
            quality=Quality(),
            advice=[_ADVICE],
        )
        for name, column in zip(names, labels.T, strict=True)
    ]
    change = f"KBK tagger {tagger.card.version} learns {listing(names, 8)}"
    return PendingRelease(
        learning=Learning(release=None, classes=classes, warnings=list(dataset.warnings)),
        after=snapshot.number,
        tagger=TaggerStep(kind=_KIND, digest=digest, continues=base, change=change),
        files=(file,),
    )


def _labelled(
    dataset: Dataset, names: Sequence[str], recipe: Recipe, answers: Answers
) -> tuple[list[Path], TagMatrix]:
    """The images of all the classes' training sets, each labelled for all the classes."""
    chosen: set[Path] = set()
    for name in names:
        training_set = training_set_for(name, dataset, recipe, answers)
        if not training_set.negatives:
            raise ParameterError(
                f"KBK needs images without {name!r}: give some with --negatives DIR, "
                "or use the default method, which needs none"
            )
        chosen.update(training_set.negatives, (example.image for example in training_set.positives))
    outside = (Sample(path, frozenset()) for path in answers.negatives)
    samples = [sample for sample in (*dataset.samples, *outside) if sample.image in chosen]
    return [sample.image for sample in samples], labels_of(samples, names)


def _without(tagger: KbkFile, names: Sequence[str], *, replace: bool) -> KbkFile:
    """The tagger without the classes that are about to be learned again."""
    again = {name_key(name) for name in names}
    kept = np.array([name_key(name) not in again for name in tagger.card.names])
    if not replace and not kept.all():
        raise ConflictError(
            f"the KBK tagger knows {tagger.card.names[kept.argmin()]!r}; name the new classes with "
            "--class, or ask to replace it (--replace) to learn it afresh",
            code="class_exists",
        )
    tensors = {**tagger.tensors, **{name: tagger.tensors[name][kept] for name in ROWS}}
    if "replay.labels" in tensors:
        # Drop a removed class's replayed positives, which would otherwise become negatives.
        others = (tensors["replay.labels"][:, ~kept] != PRESENT).all(1)
        tensors["replay.labels"] = tensors["replay.labels"][others][:, kept]
        tensors["replay.tokens"] = tensors["replay.tokens"][others]
    classes = tuple(known for known, keep in zip(tagger.card.classes, kept, strict=True) if keep)
    return KbkFile(tagger.card.model_copy(update={"classes": classes}), tensors)
