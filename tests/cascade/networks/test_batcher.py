import threading

import numpy as np
import pytest

from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.batcher import BatchedBackbone, Batcher
from everseg_core.media.photo import Size


def queued_behind_a_pass(items, max_batch):
    """Items are a number and a kind. Gives the batches that ran, and each item's future."""
    batcher, batches, busy, release = Batcher(), [], threading.Event(), threading.Event()

    def forward(numbers):
        busy.set()
        assert release.wait(60)
        batches.append(numbers)
        if 13 in numbers:
            raise RuntimeError("out of memory")
        return [-number for number in numbers]

    futures = [batcher.submit(forward, 0, max_batch)]
    assert busy.wait(60)
    futures += [batcher.submit(forward, number, max_batch, kind) for number, kind in items]
    release.set()
    return batches, futures


def test_waiting_items_of_one_kind_share_a_pass_and_the_oldest_goes_first():
    batches, futures = queued_behind_a_pass(enumerate("abaaab", 1), max_batch=3)
    assert [-future.result(60) for future in futures] == list(range(7))
    assert batches == [[0], [1, 3, 4], [2, 6], [5]]


def test_a_failed_pass_fails_its_own_items_only():
    _, futures = queued_behind_a_pass(enumerate("aaa", 12), max_batch=2)
    for future in futures[1:3]:
        with pytest.raises(RuntimeError, match="out of memory"):
            future.result(60)
    assert futures[3].result(60) == -14


def test_a_backbone_runs_only_the_sizes_of_batch_that_it_warmed_up():
    sizes = []

    def forward(pixels):
        sizes.append(len(pixels))
        return [BackboneOutput(one, one, one) for one in pixels]

    backbone = BatchedBackbone(Batcher(), forward, 8)
    backbone.warm_up([Size(4, 2)])
    assert sizes == [1, 2, 4, 8]
    images = np.arange(7, dtype="u1").reshape(7, 1, 1, 1)
    assert [one.patches.item() for one in backbone.run(images)] == list(range(7))
    assert set(sizes) == {1, 2, 4, 8}
