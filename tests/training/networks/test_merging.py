"""The rewrites behind the merged graph, on the real backbone."""

import shutil

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from everseg_cascade.networks.backbone import MERGED_GRAPH, feature_error
from everseg_training.networks.folding import fold_elementwise
from everseg_training.networks.merged_graph import mask_agreement, write_merged_graph
from everseg_training.networks.merging import merge_patches
from everseg_training.networks.precisions import sample_picture
from everseg_training.networks.prepare import prepare_backbone


@pytest.fixture(scope="module")
def backbone():
    return prepare_backbone()


@pytest.fixture
def model(backbone):
    return ir.load(backbone.path("graph-int8"))


def run(model, picture, *extra):
    """The patches, the middle patches, the summary, and then the `extra` tensors."""
    model.graph.outputs.extend(extra)
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    return [output[0] for output in session.run(None, {"pixels": picture[None]})]


def test_folding_leaves_fewer_steps_and_the_same_features(backbone, model):
    picture = sample_picture("cat", backbone.network.geometry, patches=96)
    before = [node.op_type for node in model.graph]
    exact = run(model, picture)[0]
    fold_elementwise(model)
    after = [node.op_type for node in model.graph]
    assert (after.count("Sub"), after.count("Mul")) == (0, before.count("Mul") - 12)
    assert feature_error(run(model, picture)[0], exact) < 0.08  # int8 rounds afresh


def test_blocks_see_the_scheduled_share_of_the_patches(backbone, model):
    assert merge_patches(model, 14, {1 / 4: 0.25, 2 / 3: 0.5})
    picture = sample_picture("rocket", backbone.network.geometry, patches=96)
    attended = [n.outputs[0] for n in model.graph if n.op_type == "MultiHeadAttention"]
    patches, middle, _, *blocks = run(model, picture, *attended)
    assert [len(tokens) - 1 for tokens in blocks] == [96] * 3 + [72] * 5 + [48] * 4
    assert patches.shape == middle.shape == (8, 12, 384)


def test_a_patch_that_stands_out_is_never_merged(model):
    """Two neighbours differ in colour on the board, so one of these spots is on a black square."""
    picture = np.full((8 * 14, 8 * 14, 3), 128, np.uint8)
    picture[28:42, 28:42], picture[70:84, 56:70] = (255, 0, 0), (0, 0, 255)
    exact = run(model, picture)[0].astype(np.float32)
    merge_patches(model, 14, {1 / 4: 0.3})
    found = run(model, picture)[0].astype(np.float32)
    for spot in [(2, 2), (5, 4)]:
        distances = np.linalg.norm(exact - found[spot], axis=-1)
        assert np.unravel_index(distances.argmin(), (8, 8)) == spot


def test_a_graph_whose_masks_differ_is_not_kept(backbone, tmp_path, capsys):
    shutil.copy(backbone.path("graph-int8"), tmp_path)
    assert not write_merged_graph(tmp_path, backbone.network.geometry, {0: 0.5})
    assert not (tmp_path / MERGED_GRAPH).exists()
    assert "will not merge patches" in capsys.readouterr().err


def test_agreement_counts_the_patches_that_change_class():
    stripes = np.eye(4, dtype=np.float16).repeat(2, 0)[:, None].repeat(5, 1)
    assert mask_agreement(stripes, stripes) == 1
    assert mask_agreement(np.roll(stripes, 1, 0), stripes) == 0.5
