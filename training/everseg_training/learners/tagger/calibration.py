"""Where a router's output starts to mean "present", with no threshold for the user to tune."""

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import top_mean
from everseg_cascade.routers.tag import TagRouter, top_count
from everseg_core.arrays import Floats

_MIN_SPAN = 0.05
_CENTRE = 0.73
"""The threshold's place, from an ordinary photo's output (0) to a typical positive's (1)."""
_DEVIATIONS = 0.85
_LOGITS_A_SPAN = 10.0
_HALF_TRUST_COUNT = 20
"""The number of positives at which their spread gets half of its full weight."""
_UNSEEN_SHARE = 0.25
"""The share of a lone positive's output that other images of its class are expected to reach."""


def ordinary_output(router: TagRouter, reference: Reference) -> float:
    """The patches' part of the output on the median reference photo."""
    evidence = reference.whiten(reference.bank) @ router.patch
    return float(np.median(top_mean(evidence, top_count(evidence.shape[1]))))


def calibrate(positives: Floats, negatives: Floats, ordinary: float) -> Calibration:
    """Calibrate on held-out outputs. Negatives may be easy, so they only raise the threshold."""
    general = _against_ordinary_photos(positives, ordinary)
    if len(negatives) == 0:
        return general
    specific = _platt(positives, negatives)
    return specific if specific is not None and specific.centre > general.centre else general


def calibrate_unseen(own: float, ordinary: float) -> Calibration:
    """Calibrate on one positive, whose output is inflated because the router was fitted to it."""
    expected = ordinary + _UNSEEN_SHARE * (own - ordinary)
    return _against_ordinary_photos(np.array([expected], np.float32), ordinary)


def _against_ordinary_photos(positives: Floats, ordinary: float) -> Calibration:
    span = max(float(np.median(positives)) - ordinary, _MIN_SPAN)
    by_span = ordinary + _CENTRE * span
    by_spread = float(positives.mean() - _DEVIATIONS * positives.std())
    trust = (len(positives) - 1) / (len(positives) - 1 + _HALF_TRUST_COUNT)
    centre = by_span + trust / 2 * (by_spread - by_span)
    return Calibration(centre=max(centre, ordinary + span / 2), slope=_LOGITS_A_SPAN / span)


def _platt(positives: Floats, negatives: Floats) -> Calibration | None:
    """Platt's sigmoid, by Newton's method. None where the outputs do not tell the two apart."""
    outputs = np.concatenate([positives, negatives]).astype(np.float64)
    counts = [len(positives), len(negatives)]
    # Few negatives do not make the class common, so weight them up, by at most 2.
    noes = min(max(counts), 2 * counts[1])
    targets = np.repeat([(counts[0] + 1) / (counts[0] + 2), 1 / (noes + 2)], counts)
    shares = np.repeat([1, noes / counts[1]], counts)
    design = np.stack([outputs - outputs.mean(), np.ones_like(outputs)], 1)
    weights = np.zeros(2)
    for _ in range(20):
        chances = 0.5 + 0.5 * np.tanh(design @ weights / 2)
        curvature = design.T * (shares * chances * (1 - chances)) @ design + 1e-6 * np.eye(2)
        weights -= np.linalg.solve(curvature, design.T @ (shares * (chances - targets)))
    slope, bias = weights
    if not slope > 1e-3:
        return None
    return Calibration(centre=float(outputs.mean() - bias / slope), slope=float(slope))
