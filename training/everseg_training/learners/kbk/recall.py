"""URE, uncertainty-aware recall: labelling old classes in new images with the previous tagger."""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.taggers.kbk.file import KbkClass
from everseg_core.arrays import Bools, Floats

MIN_SAMPLES = 5


def entropy(probabilities: Floats) -> Floats:
    p = np.clip(probabilities.astype(np.float64), 1e-12, 1 - 1e-12)
    return np.asarray(-p * np.log(p) - (1 - p) * np.log1p(-p), np.float32)


def recall(probabilities: Floats, classes: Sequence[KbkClass]) -> Bools:
    """(images, classes): where the tagger is at least as sure as on its average true positive."""
    confidence = np.array([known.recall_confidence for known in classes], np.float32)
    uncertainty = np.array([known.recall_entropy for known in classes], np.float32)
    return (probabilities >= confidence) & (entropy(probabilities) <= uncertainty)


def measured(name: str, step: int, positives: Floats) -> KbkClass:
    """A class with the thresholds that follow from the probabilities of its positives."""
    return KbkClass(
        name=name,
        step=step,
        recall_confidence=float(positives.mean()),
        recall_entropy=float(entropy(positives).mean()),
    )


def refreshed(known: KbkClass, positives: Floats) -> KbkClass:
    return measured(known.name, known.step, positives) if len(positives) >= MIN_SAMPLES else known
