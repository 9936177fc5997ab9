"""Exporting small models with random weights."""

import shutil

import numpy as np
import pytest
import torch

from everseg_cascade.networks.backbone import feature_error
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.runtimes import open_runtime
from everseg_core.errors import ParameterError, UnreadableError
from everseg_training.networks import precisions, quantise
from everseg_training.networks.precisions import sample_picture
from everseg_training.networks.prepare import prepare_backbone
from everseg_training.networks.sources import load_pretrained
from tests.support.backbones import PHOTOS, save_model

VIT = ("vit_tiny_patch16_224", {"embed_dim": 96, "depth": 3})
CNN = ("resnet10t", {"channels": [16, 16, 24, 32]})


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    def export(kind):
        folder = tmp_path_factory.mktemp("model")
        return save_model(folder, *kind), prepare_backbone(str(folder), PHOTOS)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVERSEG_CACHE", str(tmp_path_factory.mktemp("cache")))
        return {"vit": export(VIT), "cnn": export(CNN)}


def features(backbone, picture, runtime=RuntimeKind.ONNX):
    return open_runtime(backbone, Hardware(Device.CPU, Precision.FP32, runtime)).run(picture[None])[
        0
    ]


def test_a_transformer_s_graph_computes_what_timm_does(exported):
    model, backbone = exported["vit"]
    picture = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    with torch.no_grad():
        images = torch.tensor(picture).permute(2, 0, 1)[None] / 127.5 - 1
        tokens = model.forward_features(images)[0].numpy()
    found = features(backbone, picture)
    assert found.summary == pytest.approx(tokens[0], abs=0.005)
    assert feature_error(found.patches, tokens[1:].reshape(14, 14, 96)) < 0.002


@pytest.mark.parametrize(("kind", "faster"), [("vit", ("fp16", "int8")), ("cnn", ("fp16",))])
def test_both_runtimes_agree_at_any_size(exported, kind, faster):
    _, backbone = exported[kind]
    network = backbone.network
    assert (network.stride, network.fixed_size, network.faster_graphs) == (16, None, faster)
    picture = sample_picture("rocket", network.geometry, patches=96)
    found = features(backbone, picture)
    assert (found.patches.shape, found.middle.shape) == (
        (8, 12, network.width),
        (8, 12, network.middle_width),
    )
    assert (
        feature_error(features(backbone, picture, RuntimeKind.TORCH).patches, found.patches) < 0.002
    )


def test_a_graph_that_disagrees_is_not_kept(exported, tmp_path, monkeypatch, capsys):
    _, backbone = exported["vit"]
    shutil.copy(backbone.path("graph"), tmp_path)
    monkeypatch.setattr(quantise, "round_weights", lambda w, _: (np.sign(w).astype("i1"), w.max(0)))
    assert precisions.write_faster_graphs(tmp_path, backbone.network.geometry) == ("fp16",)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph", "graph-fp16"]
    assert "will not run in int8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "cause"), [("timm:resnet18", "give --reference"), ("resnet18", "unknown backbone")]
)
def test_a_backbone_that_cannot_be_used_is_refused(name, cause):
    with pytest.raises(ParameterError, match=cause):
        prepare_backbone(name)


@pytest.mark.parametrize(
    "config", ["{", "[]", '{"model_type": "vit"}', '{"architecture": "resnet18"}']
)
def test_a_folder_whose_config_does_not_fit_is_named(tmp_path, config):
    save_model(tmp_path, *CNN)
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(UnreadableError, match=tmp_path.name):
        load_pretrained(str(tmp_path))
