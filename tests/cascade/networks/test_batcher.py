import threading

import numpy as np
import pytest

from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.batcher import Batcher
from everseg_core.media.photo import Size


def image(mark, width=4):
    return np.full((1, 2, width, 3), mark, np.uint8)


class Device:
    """Holds its first pass until it is released, and notes each batch by its images' marks."""

    def __init__(self):
        self.batches = []
        self.busy, self.release = threading.Event(), threading.Event()

    def __call__(self, pixels):
        self.busy.set()
        assert self.release.wait(60)
        self.batches.append(pixels[:, 0, 0, 0].tolist())
        if 13 in self.batches[-1]:
            raise RuntimeError("out of memory")
        return [BackboneOutput(one, one, one) for one in pixels]


def queued_behind_a_pass(images, max_batch):
    device = Device()
    batcher = Batcher(device, max_batch)
    futures = batcher.submit(image(0))
    assert device.busy.wait(60)
    futures += [future for one in images for future in batcher.submit(one)]
    device.release.set()
    return device, futures


def test_waiting_images_of_one_size_share_a_pass_and_the_oldest_goes_first():
    images = [image(1), image(2, width=6), image(3), image(4), image(5), image(6, width=6)]
    device, futures = queued_behind_a_pass(images, max_batch=3)
    assert [future.result(60).patches[0, 0, 0] for future in futures] == list(range(7))
    assert device.batches == [[0], [1, 3, 4, 4], [2, 6], [5]]  # rounded up to a warmed size


def test_a_failed_pass_fails_its_own_images_only():
    _, futures = queued_behind_a_pass([image(12), image(13), image(14)], max_batch=2)
    for future in futures[1:3]:
        with pytest.raises(RuntimeError, match="out of memory"):
            future.result(60)
    assert futures[3].result(60).patches[0, 0, 0] == 14


def test_warming_up_runs_every_power_of_two():
    device = Device()
    device.release.set()
    Batcher(device, 8).warm_up([Size(4, 2)])
    assert list(map(len, device.batches)) == [1, 2, 4, 8]
