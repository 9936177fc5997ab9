"""All on the CPU. benchmarks/gpu.py makes the same comparisons on a GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from everseg_cascade.networks import runtimes
from everseg_cascade.networks.backbone import feature_error
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.onnx_runtime import OnnxBatchedRuntime
from everseg_cascade.networks.runtimes import has_nvidia_driver, open_runtime
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo
from everseg_registry.registry import Registry
from tests.support import ASTRONAUT, CAT

without_gpu = pytest.mark.skipif(has_nvidia_driver(), reason="needs a machine without a GPU")


@pytest.fixture(scope="module")
def backbone(empty_template):
    registry = Registry.open(empty_template)
    return registry.backbone(registry.release())


@pytest.fixture(scope="module")
def pixels():
    """Two photos of 9x12 patches."""
    photos = (Photo.from_path(path).decode().resize((168, 126)) for path in (CAT, ASTRONAUT))
    return np.stack(list(photos))


@pytest.fixture(scope="module")
def exact(backbone, pixels):
    return on_cpu(backbone, Precision.FP32).run(pixels)


def on_cpu(backbone, precision=Precision.AUTO, runtime=RuntimeKind.AUTO, threads=None):
    return open_runtime(backbone, Hardware(Device.CPU, precision, runtime, threads))


def assert_close(found, exact, tolerance):
    for one, truth in zip(found, exact, strict=True):
        assert {part.dtype for part in vars(one).values()} == {np.dtype(np.float16)}
        assert feature_error(one.patches, truth.patches) < tolerance
        assert feature_error(one.middle, truth.middle) < tolerance
        assert np.corrcoef(one.summary, truth.summary)[0, 1] > 1 - tolerance


def bits(features):
    return [part.tobytes() for part in vars(features).values()]


def test_auto_is_int8_and_stays_close_to_fp32(backbone, pixels, exact):
    runtime = on_cpu(backbone)
    assert (runtime.name, runtime.device, runtime.precision) == ("onnx", "cpu", "int8")
    assert_close(runtime.run(pixels), exact, 0.1)


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.002), ("fp16", 0.02)])
def test_torch_agrees_with_onnx(backbone, pixels, exact, precision, tolerance):
    runtime = on_cpu(backbone, Precision(precision), RuntimeKind.TORCH)
    assert runtime.name == "torch"
    assert_close(runtime.run(pixels), exact, tolerance)


def test_the_gpus_graph_gives_the_same_in_a_batch_with_bound_buffers(backbone, pixels, exact):
    runtime = OnnxBatchedRuntime(backbone.path("graph-fp16"), Precision.FP16, Device.CPU)
    assert_close(runtime.run(pixels), exact, 0.02)


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.INT8])
def test_no_bit_depends_on_threads_load_or_neighbours(backbone, precision):
    cat = backbone.network.geometry.decode(Photo.from_path(CAT))
    [alone] = on_cpu(backbone, precision, threads=1).run(cat[None])
    runtime = on_cpu(backbone, precision, threads=3)
    assert bits(runtime.run(np.stack([255 - cat, cat]))[1]) == bits(alone)
    with ThreadPoolExecutor(2) as pool:
        assert [bits(f) for [f] in pool.map(runtime.run, [cat[None]] * 2)] == [bits(alone)] * 2


def test_a_backbone_without_an_int8_graph_runs_in_fp32(backbone):
    plain = replace(backbone, network=backbone.network.model_copy(update={"faster_graphs": ()}))
    assert on_cpu(plain).precision == "fp32"
    with pytest.raises(ParameterError, match="has no int8 graph"):
        on_cpu(plain, Precision.INT8)


@pytest.mark.parametrize(
    "hardware",
    [
        Hardware(Device.CUDA, Precision.INT8),
        Hardware(Device.CPU, Precision.INT8, RuntimeKind.TORCH),
    ],
)
def test_int8_is_refused_where_it_does_not_exist(backbone, hardware):
    with pytest.raises(ParameterError, match="int8"):
        open_runtime(backbone, hardware)


@without_gpu
def test_asking_for_cuda_without_it_names_every_cause(backbone):
    with pytest.raises(ParameterError, match=r"torch sees no GPU.*no NVIDIA driver") as refusal:
        open_runtime(backbone, Hardware(Device.CUDA))
    assert refusal.value.code == "no_cuda"


@without_gpu
def test_auto_says_so_when_a_driver_is_there_and_cuda_does_not_work(backbone, monkeypatch, caplog):
    monkeypatch.setattr(runtimes, "has_nvidia_driver", lambda: True)
    assert open_runtime(backbone, Hardware()).device == "cpu"
    assert "running on the CPU: cannot use CUDA (torch: " in caplog.text
