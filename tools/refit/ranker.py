"""Fitting the shared ranker of instances, on proposals from heads that did not see those photos."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.engine import Engine
from everseg_cascade.networks.refiner import Refiner
from everseg_datasets import Dataset
from everseg_training.evaluation.metrics import best_threshold
from everseg_training.folds import FOLDS
from everseg_training.learners.default import learn
from everseg_training.learners.refining import LabelledProposals, held_out_masks, labelled_proposals
from everseg_training.training_set import Recipe, training_set_for

_MIN_PHOTOS = 10


def gather(dataset: Dataset, engine: Engine, refiner: Refiner) -> Iterator[list[LabelledProposals]]:
    """Labelled proposals for each class that has enough photos."""
    for name, count in dataset.image_counts().items():
        if count >= _MIN_PHOTOS and name not in dataset.tag_only:
            training_set = training_set_for(name, dataset, Recipe(quick=True))
            masks = held_out_masks(learn(training_set, engine), training_set, engine)
            yield labelled_proposals(masks, refiner)


def fit_ranker(classes: Sequence[Sequence[LabelledProposals]]) -> SharedRanker:
    """Fit the ranker, with the `min_confidence` that has the best F1 on held-out photos."""
    classes = [photos for photos in classes if photos]
    found = []
    for fold in range(FOLDS):
        ranker = _fit(
            [[p for i, p in enumerate(photos) if i % FOLDS != fold] for photos in classes]
        )
        for photo in (photo for photos in classes for photo in photos[fold::FOLDS]):
            found += photo.detections(ranker.scores(photo.inputs))
    threshold = best_threshold([is_hit for _, is_hit in found], [score for score, _ in found])
    return replace(_fit(classes), min_confidence=np.array([threshold], np.float32))


def _fit(classes: Sequence[Sequence[LabelledProposals]]) -> SharedRanker:
    """Regress on the squared IoU, since only differences among good proposals matter."""
    photos = [photo for photos in classes for photo in photos]
    # A common class counts for more than a rare one, but not in proportion.
    weights = [np.full(len(p.inputs), len(photos) ** -0.5) for photos in classes for p in photos]
    model = HistGradientBoostingRegressor(
        max_iter=200,
        learning_rate=0.05,
        max_leaf_nodes=16,
        min_samples_leaf=100,
        max_features=0.3,
        early_stopping=False,
        random_state=0,
    )
    inputs = np.vstack([photo.inputs for photo in photos])
    model.fit(
        inputs, np.concatenate([photo.targets for photo in photos]) ** 2, np.concatenate(weights)
    )

    trees = [predictor.nodes for [predictor] in model._predictors]
    sizes = [len(tree) for tree in trees]
    nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
    children = np.stack([nodes["left"], nodes["right"]], 1) + np.repeat(roots, sizes)[:, None]
    ranker = SharedRanker(
        roots=roots,
        feature=nodes["feature_idx"].astype(np.int64),
        threshold=nodes["num_threshold"].astype(np.float32),
        children=np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children),
        value=(nodes["value"] + model._baseline_prediction.item() / len(trees)).astype(np.float32),
        min_confidence=np.zeros(1, np.float32),
    )
    if (
        np.abs(ranker.scores(inputs[::50]) ** 2 - model.predict(inputs[::50]).clip(0, 1)).mean()
        > 1e-3
    ):
        raise RuntimeError("this version of scikit-learn stores its trees in another layout")
    return ranker
