"""Fitting the weights behind `confidence`, on photos that the classes did not learn from."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from sklearn.linear_model import LogisticRegression

from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.arrays import Floats
from everseg_core.options import DEFAULT_PATCHES, Options
from everseg_datasets import Sample
from everseg_training.cascades import arbiter_of, cascade_of
from everseg_training.features import encode_as_served
from everseg_training.progress import track_map
from everseg_training.starter import shipped_confidence

_ALONE_WEIGHT = 0.25
"""The weight of each output's second sample, taken without rivals as in a layer of its own."""


def fit_confidence(
    members: Sequence[LoadedClass], samples: Sequence[Sample], engine: Engine
) -> ConfidenceWeights:
    """Refit the logistic model's weights and bias. The constants of its inputs are kept."""
    cascade, arbiter = cascade_of(members, engine), arbiter_of(members, engine)
    alone = {member: arbiter_of([member], engine) for member in members}
    current = shipped_confidence()

    def rows(sample: Sample) -> list[tuple[Floats, bool, float]]:
        photo, features = encode_as_served(engine, sample.image, DEFAULT_PATCHES)
        claims = cascade.run_patch_heads(cascade.route(Inference(photo, features), Options()))
        layers = [(claims, arbiter, 1.0)] if claims else []
        layers += [([claim], alone[claim.member], _ALONE_WEIGHT) for claim in claims]
        found = []
        for rivals, judge, weight in layers:
            support = judge.rows([claim.member.id for claim in rivals]).support(features)
            logits = np.array([claim.logits.ravel() for claim in rivals], np.float32)
            scores = np.array([claim.score for claim in rivals], np.float32)
            inputs = np.stack(current.inputs(scores, logits, support), 1)
            found += [
                (row, claim.member.name in sample.present, weight)
                for row, claim in zip(inputs, rivals, strict=True)
                if claim.member.name not in sample.unknown and claim.logits.max() > 0
            ]
        return found

    inputs, truth, weights = zip(*chain(*track_map(rows, samples, "Claims")), strict=True)
    model = LogisticRegression().fit(np.array(inputs), truth, np.array(weights))
    fitted = {
        "weights": model.coef_[0].astype(float).round(2).tolist(),
        "bias": round(model.intercept_.item(), 2),
    }
    return ConfidenceWeights.model_validate(dict(current) | fitted)
