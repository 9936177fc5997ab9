"""The backbone's faster graphs. Each is kept only if its features agree with the fp32 graph's."""

from pathlib import Path

import onnx
import onnx_ir as ir
import safetensors.numpy
from onnxruntime.transformers.float16 import convert_float_to_float16

from everseg_cascade.networks.backbone import MAX_ERROR, feature_error, graph_part
from everseg_cascade.networks.editing import GraphEditor, array_of, replace
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_core.arrays import Bytes, Halves
from everseg_core.media.photo import Photo
from everseg_training.networks.quantise import to_int8
from everseg_training.progress import say

_PHOTOS = Path(__file__).with_name("photos")
FIT_ON = ("astronaut", "cat", "rocket")
CHECK_ON = "coffee"


def write_faster_graphs(folder: Path, geometry: Geometry) -> tuple[Precision, ...]:
    """Write fp16 and int8 graphs beside the fp32 one in `folder`. Returns the precisions kept."""

    def patches(precision: Precision) -> Halves:
        runtime = OnnxCpuRuntime(folder / graph_part(precision), precision)
        return runtime.run(sample_picture(CHECK_ON, geometry)[None])[0].patches

    def agrees(precision: Precision, model: onnx.ModelProto) -> bool:
        path = folder / graph_part(precision)
        path.write_bytes(model.SerializeToString())
        try:
            error = feature_error(patches(precision), exact)
            fault = None if error <= MAX_ERROR else f"its features are off by {error:.0%}"
        except Exception as refusal:  # ONNX Runtime's errors share no base class.
            fault = str(refusal)
        if fault is not None:
            say(f"This backbone will not run in {precision}: {fault}")
            path.unlink()
        return fault is None

    exact, kept = patches(Precision.FP32), []
    source = folder / graph_part(Precision.FP32)
    halved = convert_float_to_float16(ir.to_proto(_without_convolution(ir.load(source))))
    if agrees(Precision.FP16, halved):
        kept.append(Precision.FP16)
    model = ir.load(source)
    pictures = [sample_picture(name, geometry) for name in FIT_ON]
    if to_int8(model, pictures) and agrees(Precision.INT8, ir.to_proto(model)):
        kept.append(Precision.INT8)
    return tuple(kept)


def _without_convolution(model: ir.Model) -> ir.Model:
    """Rewrite a transformer's only convolution, the patch embedding, as a matrix product.

    cuDNN keeps plans for about eight input shapes, and a server sees several times as many.
    """
    graph = GraphEditor(model)
    convolutions = graph.nodes("Conv")
    if len(convolutions) != 1 or len(convolutions[0].inputs) != 3:
        return model
    [node] = convolutions
    pixels, weight, bias = node.inputs[0], *map(array_of, node.inputs[1:])
    strides, pads = (list(node.attributes.get_ints(name, ())) for name in ("strides", "pads"))
    if strides == [side := weight.shape[-1]] * 2 and not any(pads):
        patches = graph.add("SpaceToDepth", pixels, blocksize=side)
        taps = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        product = graph.add("MatMul", graph.add("Transpose", patches, perm=[0, 2, 3, 1]), taps)
        shifted = graph.add("Add", product, bias)
        replace(node, graph.add("Transpose", shifted, perm=[0, 3, 1, 2]))
        graph.finish()
    return model


def sample_picture(name: str, geometry: Geometry, patches: int = 500) -> Bytes:
    return geometry.decode(sample_photo(name), patches)


def sample_photo(name: str) -> Photo:
    return Photo.from_path(_PHOTOS / f"{name}.jpg")


def write_probe(folder: Path, geometry: Geometry) -> None:
    """Save a test image and its fp32 features, so that each GPU can check its fp16 graph."""
    pixels = sample_picture(CHECK_ON, geometry, patches=192)
    [exact] = OnnxCpuRuntime(folder / graph_part(Precision.FP32), Precision.FP32).run(pixels[None])
    safetensors.numpy.save_file({"pixels": pixels, "patches": exact.patches}, folder / "probe")
