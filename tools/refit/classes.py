"""Learning the starter classes: from VOC2012's masks, then from answers on other photos."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.options import DEFAULT_PATCHES
from everseg_core.parallel import map_ahead
from everseg_core.suggestions import AcquisitionScore, suggest
from everseg_datasets import Dataset, Sample
from everseg_training.cascades import member_of
from everseg_training.features import encode_as_served
from everseg_training.feedback.min_confidence import own_min_confidence
from everseg_training.folds import shuffle_key
from everseg_training.learners.default import learn
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.fit import fit
from everseg_training.progress import track_map
from everseg_training.training_set import Answers, FitResult, Recipe, training_set_for

ANSWERS = 20
POOL = 1000


def pool_of(voc2007: Dataset, voc2012: Path) -> list[Sample]:
    """A random sample of VOC2007, without the photos that VOC2012 has as `2007_N.jpg`."""
    shared = {path.stem.removeprefix("2007_") for path in (voc2012 / "JPEGImages").iterdir()}
    samples = (sample for sample in voc2007.samples if sample.image.stem not in shared)
    return sorted(samples, key=lambda sample: shuffle_key(sample.image, 0))[:POOL]


def first_drafts(dataset: Dataset, engine: Engine) -> list[LoadedClass]:
    """Learn each class from its masks alone."""
    sets = (training_set_for(name, dataset, Recipe(quick=True)) for name in dataset.select())
    learned = map_ahead(partial(learn, engine=engine), sets, 2)
    return [
        member_of(write_class(one.card, one.tensors), n, engine) for n, one in enumerate(learned, 1)
    ]


def suggested(
    live: Cascade, pool: Sequence[Sample], names: Sequence[str]
) -> dict[str, list[Sample]]:
    """For each class, the photos that active learning picks among those with a known label."""

    def appraise(sample: Sample) -> dict[str, AcquisitionScore]:
        inference = Inference(*encode_as_served(live.engine, sample.image, DEFAULT_PATCHES))
        return {n: live.acquisition_score(inference, n) for n in names if n not in sample.unknown}

    appraised = list(track_map(appraise, pool, "Suggesting"))
    picks = {}
    for name in names:
        best = suggest(
            ((str(at), one[name]) for at, one in enumerate(appraised) if name in one), ANSWERS
        )
        picks[name] = [pool[int(photo.file)] for photo in best.photos]
    return picks


def with_answers(
    name: str, dataset: Dataset, picks: Sequence[Sample], live: Cascade, networks: Networks
) -> FitResult:
    """Learn a class again with the picks as yes and no answers, and fit its `min_confidence`."""
    yes, no = (
        tuple(s.image for s in picks if (name in s.present) == side) for side in (True, False)
    )
    recipe = Recipe(quick=True)
    own = training_set_for(name, dataset, recipe, Answers(yes, no))
    learned = fit(own, recipe, networks).learned
    rivals = [one for one in live.members if one.name != name]
    min_confidence = own_min_confidence(replace(learned, held_out=()), own, rivals, networks)
    return learned.with_settings(min_confidence=min_confidence)
