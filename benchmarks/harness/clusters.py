"""Thousands of distinct classes, each a cluster of real patches from unlabelled photos.

A class gets the default learner's kinds of router and head, and its calibration for a class with
nothing held out. They cover everything, so every photo holds several. Most of a real catalogue is
absent from a photo, and so are these once the axes of their routers are shuffled.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.engine import Engine
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.hardware import available_cpus
from everseg_cascade.ops import unit
from everseg_core.arrays import Floats, Ints
from everseg_training.learners.default.cross_validation import SLOPE, THRESHOLD

_UNSEEN_LEVEL = 0.8
_INSIDE, _OUTSIDE = 307, 461


def cluster_classes(tokens: Floats, count: int, engine: Engine, absent: bool) -> Iterator[bytes]:
    """Class files from (patches, width). Sketches are of full size for up to 1,000 classes."""
    reference, rng = engine.reference, np.random.default_rng(0)
    with threadpool_limits(available_cpus(), "blas"):
        whitened = reference.whiten(tokens)
        clusters = _clusters(whitened, count, rng)
        means = np.stack([whitened[cluster].mean(0) for cluster in clusters])
        ridge = np.eye(means.shape[1], dtype=np.float32) / means.shape[1]
        discriminants = np.linalg.solve(reference.whitened_covariance + ridge, means.T).T
        templates = unit(unit(discriminants) + unit(means))
        ordinary = np.median(
            [(u @ templates.T).max(0) for u in reference.whiten(reference.bank)], 0
        )
    shrink = -(-count // 1001)
    for index, (cluster, template) in enumerate(zip(clusters, templates, strict=True)):
        familiar = float(template @ means[index])
        high = _UNSEEN_LEVEL * familiar
        low = min(float(ordinary[index]), 0.8 * high)
        card = Card(
            name=f"cluster {index}",
            router_kind="template",
            head_kind="ridge",
            backbone=engine.identity,
            backbone_name=engine.network.name,
            calibration=Calibration(centre=(low + high) / 2, slope=SLOPE / (high - low)),
            threshold=THRESHOLD,
            images=1,
        )
        head = RidgeHead(
            np.stack([template / familiar, 0 * template]),
            np.zeros(engine.network.middle_width, np.float32),
            np.zeros(1, np.float32),
        )
        outside = rng.integers(len(tokens), size=_OUTSIDE // shrink)
        sketch = Sketch(tokens[rng.choice(cluster, _INSIDE // shrink)], tokens[outside])
        routed_by = rng.permutation(template) if absent else template
        yield write_class(
            card, {"router.template": routed_by, **head.tensors(), **sketch.tensors()}
        )


def _clusters(whitened: Floats, count: int, rng: np.random.Generator) -> list[Ints]:
    """The patches nearest to each of `count` random ones."""
    seeds = rng.choice(len(whitened), count, replace=False)
    centres = whitened[seeds].T
    chunks = np.array_split(whitened, len(whitened) // 1024 + 1)
    nearest = np.concatenate([(chunk @ centres).argmax(1) for chunk in chunks])
    nearest[seeds] = np.arange(count)
    return np.split(np.argsort(nearest), np.cumsum(np.bincount(nearest))[:-1])
