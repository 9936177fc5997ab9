"""Which graph answers, and that the merged one keeps the first promise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_core.media.photo import Photo
from everseg_training.features import encode_as_served, encode_file
from everseg_training.networks.merged_graph import mask_agreement
from everseg_training.networks.prepare import prepare_backbone
from tests.support.backbones import PHOTOS

CAT = PHOTOS / "cat.jpg"
CPU = Hardware(Device.CPU)


@pytest.fixture(scope="module")
def backbone():
    return prepare_backbone()


@pytest.fixture(scope="module")
def uncached(backbone):
    return Engine.open(backbone, CPU)


def bits(output):
    return [array.tobytes() for array in vars(output).values()]


def test_answers_come_from_the_merged_graph_and_classes_from_the_exact(engine, uncached):
    served, exact = (encode(engine, CAT, 200)[1].raw for encode in (encode_as_served, encode_file))
    assert bits(served) != bits(exact)
    assert mask_agreement(served.patches, exact.patches) > 0.85
    # The cache tells the two apart.
    assert bits(served) == bits(uncached.encode(Photo.from_path(CAT), 200).raw)


def test_high_detail_and_other_precisions_merge_nothing(backbone, uncached):
    assert uncached.serving(768) is uncached.merged
    assert uncached.serving(4 * 768) is uncached.runtime
    assert Engine.open(backbone, replace(CPU, precision=Precision.FP32)).merged is None


def test_a_backbone_without_a_merged_graph_is_stored_and_served_as_ever(backbone):
    network = backbone.network.model_copy(update={"has_merged_graph": False})
    older = replace(backbone, network=network)
    assert "merged" not in network.model_dump_json() + str(older.parts)
    engine = Engine.open(older, CPU)
    assert engine.serving() is engine.runtime


def test_merged_features_depend_on_no_neighbour_and_no_thread_count(backbone, uncached):
    cat = backbone.network.geometry.decode(Photo.from_path(CAT), 384)
    blank = np.zeros_like(cat)  # where pairs come nearest to a tie
    alone = [bits(uncached.merged.run(image[None])[0]) for image in (cat, blank)]
    for threads in (1, 3):
        merged = Engine.open(backbone, replace(CPU, threads=threads)).merged
        assert list(map(bits, merged.run(np.stack([cat, blank])))) == alone
    with ThreadPoolExecutor(2) as pool:
        assert [bits(f) for [f] in pool.map(uncached.merged.run, [cat[None], blank[None]])] == alone


@pytest.mark.parametrize("grid", [(2, 2), (2, 97), (97, 2), (3, 3), (7, 10)])
def test_the_merged_graph_takes_any_grid(uncached, grid):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 14 * grid[0], 14 * grid[1], 3), "u1")
    [output] = uncached.merged.run(pixels)
    assert output.patches.shape == output.middle.shape == (*grid, 384)
    assert np.isfinite(output.patches).all()
