"""From bags to a router: find the class in its images, then sharpen it against the negatives."""

import numpy as np

from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import unit
from everseg_cascade.routers.tag import TagRouter
from everseg_core.arrays import Bools, Floats, Ints
from everseg_training.learners.tagger.bags import Bags
from everseg_training.learners.tagger.logistic import fit_logistic

_ROUNDS = 4
_DISCOUNT = 4.0
_SUMMARY_WEIGHT = 0.35
_SUMMARY_SCALE = 0.5
"""Shrinks the class token's part in the regression, since it also describes the scene."""
_PRIOR_LENGTH = 20.0
_PULL = 0.2


def discount_of(reference: Reference) -> Floats:
    """(width, width): shortens the directions in which ordinary photos vary even once whitened."""
    width = len(reference.mean)
    spread = width * reference.whitened_covariance
    return np.asarray(np.linalg.inv(np.eye(width) + _DISCOUNT * spread), np.float32)


def locate(bags: Bags, truth: Bools, count: int) -> Floats:
    """(width,): the unit direction of `count` patches that positives share and negatives lack."""
    weights = np.where(truth, 1 / truth.sum(), -1 / ((~truth).sum() + 1)).astype(np.float32)
    direction = unit(weights @ bags.patches.mean(1))
    for _ in range(_ROUNDS):
        direction = unit(weights @ bags.pooled(direction, count))
    return np.asarray(direction)


def fit_router(bags: Bags, truth: Bools, discount: Floats) -> TagRouter:
    """Fit a router. `truth` is (images,), and may be all true."""
    count = 2 * bags.votes
    found = bags[truth].pooled(locate(bags, truth, count), count)
    patch = unit(discount @ found.mean(0))
    summary = _SUMMARY_WEIGHT * unit(discount @ bags.summaries[truth].mean(0))
    if truth.all():
        return TagRouter(patch, summary)
    # The negatives may be a biased few, so they only correct what the positives alone suggest.
    inputs = np.hstack([bags.pooled(patch, bags.votes), _SUMMARY_SCALE * bags.summaries])
    prior = _PRIOR_LENGTH * np.concatenate([patch, summary / _SUMMARY_SCALE])
    patch, summary = np.split(fit_logistic(inputs, truth, prior, _PULL), 2)
    return TagRouter(unit(patch), _SUMMARY_SCALE * summary / np.linalg.norm(patch))


def fold_routers(bags: Bags, truth: Bools, discount: Floats, folds: Ints) -> dict[int, TagRouter]:
    """For each fold, a router fitted without it. No fold may hold every positive."""
    return {
        fold: fit_router(bags[folds != fold], truth[folds != fold], discount)
        for fold in np.unique(folds).tolist()
    }
