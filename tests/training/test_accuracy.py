"""Floors on real labels, about three points under what is measured."""

from functools import partial
from operator import attrgetter

import numpy as np

from everseg_cascade.networks.hardware import Hardware
from everseg_core.options import SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_training.evaluation.scoring import Scorecard, fill
from everseg_training.features import cached_engine


def test_the_starters_keep_their_masks_edges_and_objects(starter_template, shared_data):
    """Each processor's export rounds in its own way, which can merge a row of like objects.

    That moves AP50 by two points on these 121 photos, and by six on a third of them.
    """
    registry = Registry.open(starter_template)
    cascade = Loader(registry, partial(cached_engine, hardware=Hardware())).load(registry.release())
    with open_dataset(shared_data / "voc2012", split="val") as dataset:
        samples = dataset.samples[::6]
        plain = Scorecard(cascade, dataset, dataset.classes, SegmentOptions())
        refined = Scorecard(
            cascade, dataset, dataset.classes, SegmentOptions(refine=True), instances=True
        )
        fill([plain, refined], samples)
    figures = [
        plain.summary().miou,
        *attrgetter("miou", "boundary_iou", "mask_ap50")(refined.summary()),
    ]
    assert (np.array(figures) > [71.5, 76, 61, 66]).all(), figures
