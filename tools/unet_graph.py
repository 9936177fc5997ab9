"""Writes the graph that pixel heads are served by: python tools/unet_graph.py

It is `everseg_training.learners.pixel.network.UNet`, with its batch norms folded in.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from everseg_cascade.images.tiles import CELL
from everseg_cascade.networks.unet import DILATIONS, GRAPH, KERNELS, LOG_OFFSET, WEIGHTS, WIDTHS


def build() -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, to_name: str = "", **attributes: Any) -> str:
        name = to_name or f"{kind}{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(value: object) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def conv(name: str, state: str, stride: int = 1, dilation: int = 1, to_name: str = "") -> str:
        pads = [dilation * (KERNELS[name][-1] // 2)] * 4
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}
        return add("Conv", state, f"{name}.weight", f"{name}.bias", to_name=to_name, **window)

    def enlarged(state: str, factor: int = 2) -> str:
        return add("Resize", state, "", constant([1, 1, factor, factor]), mode="linear")

    colour = add("Cast", add("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    grey = add("Log", add("Add", add("ReduceMean", colour, axes=[1]), constant(LOG_OFFSET)))
    state = add("Div", add("Sub", add("Concat", colour, grey, axis=1), "mean"), "spread")
    levels, skips = range(len(WIDTHS) - 1), []
    for level in levels:
        state = add("Relu", conv(f"down{level}", state, stride=2))
        skips.append(state := add("Relu", conv(f"skip{level}", state)))
    state = add("Add", add("Relu", conv("bottom", state, stride=2)), "tokens")
    for step in DILATIONS:
        state = add("Add", state, add("Relu", conv(f"context{step}", state, dilation=step)))
    coarse = enlarged(conv("coarse", state), CELL)
    for level in reversed(levels):
        state = add("Add", enlarged(conv(f"narrow{level}", state)), skips[level])
        state = add("Relu", conv(f"up{level}", state))
    add("Add", add("DepthToSpace", conv("fine", state), blocksize=2), coarse, to_name="logits")
    conv("centres", state, to_name="centres")

    value, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [
        value("pixels", TensorProto.UINT8, [1, "height", "width", 3]),
        value("tokens", floats, [1, WIDTHS[-1], "rows", "columns"]),
        *(value(name, floats, shape) for name, shape in WEIGHTS.items()),
    ]
    outputs = [
        value("logits", floats, [1, 1, "height", "width"]),
        value("centres", floats, [1, 3, "half_height", "half_width"]),
    ]
    graph = helper.make_graph(nodes, "unet", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.checker.check_model(model := build(), full_check=True)
    GRAPH.write_bytes(model.SerializeToString())
