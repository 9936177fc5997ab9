"""Floors on real labels, about three points under what is measured."""

from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from everseg_cascade.classes.classfile import write_class
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.hardware import Hardware
from everseg_core.options import SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_training.cascades import member_of
from everseg_training.evaluation.metrics import pooled_gain, soft_overlap
from everseg_training.evaluation.scoring import Scorecard, fill
from everseg_training.features import cached_engine, encode_file
from everseg_training.learners.default import learn, trained_head
from everseg_training.training_set import Recipe, training_set_for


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


def test_a_trained_head_is_taken_where_it_wins_and_serves_as_it_was_judged(
    engine, shared_data, monkeypatch
):
    """The ridge head is spoilt, so that a short training must beat it."""
    real = RidgeHead.logits
    monkeypatch.setattr(RidgeHead, "logits", lambda self, features: real(self, features) / 4 + 2)
    monkeypatch.setattr(trained_head, "_MIN_STEPS", 40)
    monkeypatch.setattr(trained_head, "_STEPS_A_PHOTO", 0)
    with open_dataset(shared_data / "exports/polyps-binary-masks", names=["polyp"]) as dataset:
        every = training_set_for("polyp", dataset, Recipe(patches=256))
        given, unseen = replace(every, positives=every.positives[:20]), every.positives[20:]
        learned = learn(given, engine)
        assert learned.card.head_kind == "conv"
        assert all("head.embed" in learned.without(path).tensors for path in given.masked)
        head = member_of(write_class(learned.card, learned.tensors), 1, engine).file.head()
        overlaps = []
        for one in unseen:
            features = encode_file(engine, one.image, 256)[1]
            labels = one.read_target().on_grid(features.grid)
            overlaps.append([soft_overlap(h.logits(features), *labels) for h in (head.ridge, head)])
    assert pooled_gain(*np.swapaxes(overlaps, 0, 1))[0] > 0.1
