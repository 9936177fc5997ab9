"""An exported file gives the server's masks on OpenVINO and in OpenCV too."""

import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import everseg
from everseg_registry.registry import Addition, Registry
from tests.conftest import copy_registry
from tests.support import CAT, iou
from tests.support.discs import field

OUTPUTS = ["labels", "confidence", "present"]


def on_onnx_runtime(file, image):
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(OUTPUTS, {"image": image})


def on_openvino(file, image):
    sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO reports to its makers.
    import openvino

    outputs = openvino.Core().compile_model(file, "CPU")(image)
    return [outputs[name] for name in OUTPUTS]


def in_opencv(file, image):
    net = cv2.dnn.readNetFromONNX(str(file))
    net.setInput(cv2.Mat(image, wrap_channels=False), "image")
    return net.forward(OUTPUTS)


@pytest.fixture(scope="module")
def model(discs, variant, tmp_path_factory):
    folder = copy_registry(discs.registry, tmp_path_factory.mktemp("runtimes") / "registry")
    Registry.open(folder).register([Addition(variant("rival"))])
    return everseg.open(folder)


def grainy(scale):
    """Discs `scale` times as large as the examples', with grain that a bad reduction aliases."""
    image = field(3, 12)[0]
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.BICUBIC)
    grain = np.random.default_rng(0).normal(0, 12 * scale, (image.height, image.width, 1))
    return (np.asarray(image) + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("run", [on_onnx_runtime, on_openvino, in_opencv])
@pytest.mark.parametrize("zoom", [2.3, 1, 0.7, 0.3])
def test_it_gives_the_servers_mask_whether_it_enlarges_or_shrinks(
    model, discs, run, zoom, tmp_path
):
    scale = float(discs.tensors["head.zoom"][0]) / zoom
    file, image = tmp_path / "disc.onnx", grainy(scale)
    file.write_bytes(model.export("disc", format="onnx", without_router=True, scale=scale))
    [served] = model.segment(image, classes=["disc"], scale=scale, threshold=0).segments
    labels, confidence, present = run(file, image)
    assert labels.shape == (1, *image.shape[:2]) and present.all()
    assert iou(labels[0] == served.id, served.mask) >= 0.97
    assert confidence.item() == pytest.approx(served.confidence, abs=0.02)


@pytest.mark.parametrize("run", [on_onnx_runtime, on_openvino, in_opencv])
def test_a_photo_without_the_class_gets_an_empty_label_map(model, run, tmp_path):
    file, image = tmp_path / "both.onnx", np.asarray(field(8, 0)[0])
    file.write_bytes(model.export("disc", "rival", format="onnx", without_router=True))
    labels, _, present = run(file, image)
    assert labels.shape == (1, *image.shape[:2]) and not labels.any() and not present.any()


@pytest.mark.parametrize(("run", "precision"), [(on_openvino, "auto"), (in_opencv, "fp32")])
def test_the_backbone_routers_and_patch_heads_run_too(starter_template, run, precision, tmp_path):
    model, file = everseg.open(starter_template, precision=precision), tmp_path / "cat.onnx"
    file.write_bytes(model.export("cat", "dog", format="onnx"))
    labels, _, present = run(file, np.asarray(Image.open(CAT)))
    assert present.tolist() == [True, False]
    assert iou(labels[0] > 0, model.segment(CAT).segments[0].mask) >= 0.97


@pytest.mark.parametrize("names", [["disc"], ["disc", "rival"]])
def test_it_passes_onnxs_full_check(model, names):
    data = model.export(*names, format="onnx", without_router=True)
    onnx.checker.check_model(data, full_check=True)
