"""Fitting the ridge head's rounds of smoothing, each by logistic regression on its terms."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from everseg_cascade.engine import Engine
from everseg_cascade.heads.ridge import RidgeHead, start, votes
from everseg_core.arrays import Floats
from everseg_datasets import Dataset
from everseg_training.features import encode_file
from everseg_training.learners.default import learn
from everseg_training.training_set import Recipe, training_set_for

_PHOTOS_A_CLASS = 20


def fit_rounds(dataset: Dataset, engine: Engine, rounds: int = 2) -> Floats:
    """(rounds, terms): smoothing weights, fitted on held-out estimates of ridge heads."""
    features, guesses, labels = [], [], []
    for name in dataset.select():
        training_set = training_set_for(name, dataset, Recipe(quick=True))
        learned = learn(training_set, engine)
        for path, read_target in list(training_set.masked.items())[:_PHOTOS_A_CLASS]:
            if fold := learned.without(path):
                features.append(encode_file(engine, path, training_set.patches)[1])
                head = RidgeHead.load(fold.tensors, engine.network)
                guesses.append(head[None].guess(features[-1]))
                labels.append(read_target().on_grid(features[-1].grid))
    share, labelled = map(np.concatenate, zip(*labels, strict=True))
    fixed, logits = map(list, zip(*map(start, guesses, features), strict=True))
    fitted = []
    for _ in range(rounds):
        terms = [
            np.hstack(np.broadcast_arrays(*f, *votes(z, one)))
            for f, z, one in zip(fixed, logits, features, strict=True)
        ]
        model = LogisticRegression(fit_intercept=False, max_iter=1000)
        weights = model.fit(np.vstack(terms), share > 0.5, labelled).coef_[0].astype(np.float32)
        logits = [one @ weights[:, None] for one in terms]
        fitted.append(weights)
    return np.stack(fitted)
