"""Refit what ships: `python -m tools.refit COMMAND`. It needs the `dev` extra."""

import shutil
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import typer

from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner import Refiner
from everseg_cascade.objects import instances, proposals
from everseg_core.names import file_stem
from everseg_core.options import SegmentOptions
from everseg_core.parallel import map_ahead
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.blas import one_blas_thread
from everseg_training.cascades import arbiter_of, cascade_of
from everseg_training.creation import create_registry
from everseg_training.evaluation.scoring import Scorecard, fill
from everseg_training.features import cached_engine
from everseg_training.learners.default import learn
from everseg_training.learners.refining import (
    CANDIDATES,
    LabelledProposals,
    held_out_masks,
    refined_overlaps,
)
from everseg_training.networks.opening import Networks
from everseg_training.networks.prepare import DEFAULT_BACKBONE, prepare_backbone, prepare_refiner
from everseg_training.starter import FOLDER, RANKER, reference_path
from everseg_training.training_set import Recipe, training_set_for
from tools.refit.classes import first_drafts, pool_of, suggested, with_answers
from tools.refit.confidence import fit_confidence
from tools.refit.ranker import fit_ranker, gather
from tools.refit.rounds import fit_rounds

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


@app.command()
def references(photos: Path, backbone: list[str] | None = None) -> None:
    """Refit the reference statistics on a folder of unlabelled photos."""
    for name in backbone or [DEFAULT_BACKBONE, "dinov2-base"]:
        files = prepare_backbone(name, photos)
        reference_path(files.network).parent.mkdir(exist_ok=True)
        shutil.copyfile(files.path("reference"), reference_path(files.network))


@app.command()
def classes(voc2012: Path, voc2007: Path) -> None:
    """Learn the starter classes from VOC2012's train split and answers on VOC2007's trainval."""
    with (
        open_dataset(voc2012, split="train") as dataset,
        open_dataset(voc2007, split="trainval") as others,
        TemporaryDirectory() as scratch,
    ):
        registry = create_registry(Path(scratch, "registry"), refiner="none")
        networks = Networks(Snapshot.newest(registry), Hardware())
        members, engine = first_drafts(dataset, networks.engine), networks.engine
        live = cascade_of(members, engine, arbiter_of(members, engine))
        picks = suggested(live, pool_of(others, voc2012), dataset.select())
        learned = map_ahead(lambda n: with_answers(n, dataset, picks[n], live, networks), picks, 2)
        for one in learned:
            path = FOLDER / "classes" / (file_stem(one.card.name) + SUFFIX)
            path.write_bytes(write_class(one.card, one.tensors))


@app.command()
def ranker(datasets: list[Path]) -> None:
    """Refit the shared ranker on the training splits of datasets with instance labels."""
    proposals: list[list[LabelledProposals]] = []
    for path in datasets:
        with open_dataset(path) as dataset:
            proposals += gather(dataset, *_networks())
    RANKER.write_bytes(fit_ranker(proposals).to_bytes())


@app.command()
def confidence(voc2012: Path, voc2007: Path) -> None:
    """Refit the confidence weights on VOC2007's trainval, without VOC2012's photos."""
    engine = _networks()[0]
    with (
        open_dataset(voc2012, split="train") as dataset,
        open_dataset(voc2007, split="trainval") as others,
    ):
        weights = fit_confidence(first_drafts(dataset, engine), pool_of(others, voc2012), engine)
    (FOLDER / "confidence.json").write_text(weights.model_dump_json() + "\n")


@app.command()
def rounds(dataset: Path) -> None:
    """Print the ridge head's smoothing weights. Changing them needs a new kind of head."""
    with open_dataset(dataset) as labelled:
        print(fit_rounds(labelled, _networks()[0]).round(1))


@app.command()
def refinement(dataset: Path) -> None:
    """Print each refinement's held-out IoU, as a mean over the classes, best first."""
    (engine, refiner), ious = _networks(), []
    with open_dataset(dataset) as labelled:
        for name in labelled.select():
            own = training_set_for(name, labelled, Recipe(quick=True))
            masks = held_out_masks(learn(own, engine), own, engine)
            both, either = refined_overlaps(masks, refiner).sum(0).T
            ious.append(both / either)
    for index in np.argsort(-(mean := np.mean(ious, 0))):
        print(f"{100 * mean[index]:.1f}  {CANDIDATES[index]}")


@app.command()
def search(registry: Path, dataset: Path) -> None:
    """Print mask AP50 and the count error on training photos, varying each search constant."""
    opened = Registry.open(registry)
    cascade = Loader(opened, partial(cached_engine, hardware=Hardware())).load(opened.release())
    trials = {
        "_ALONE_BIAS": (0.1, 0.15, 0.2),
        "_SURE_LOGIT": (2.5, 3.5),
        "MAX_POINTS": (10, 14, 20),
        "_SETTLED_VOTES": (2, 3, 99),
        "_MIN_VOTE_QUALITY": (0.5, 0.7),
        "_MIN_VOTE_IOU": (0.7, 0.8),
        "_MERGE_BELOW_SCORE": (0.7, 0.8, 0.85),
        "_MIN_MERGED_COVER": (0.8, 0.9),
    }
    with open_dataset(dataset) as labelled:
        for name, value in ((name, value) for name, values in trials.items() for value in values):
            card = Scorecard(cascade, labelled, labelled.classes, SegmentOptions(), instances=True)
            with patch.object(instances if hasattr(instances, name) else proposals, name, value):
                fill([card], labelled.samples)
            print(name, value, (result := card.summary()).mask_ap50, result.count_error)


@cache
def _networks() -> tuple[Engine, Refiner]:
    engine = cached_engine(prepare_backbone(), Hardware())
    return engine, engine.open_refiner(prepare_refiner())


if __name__ == "__main__":
    with one_blas_thread():
        app()
