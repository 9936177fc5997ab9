"""Writes the graph that pixel heads are served by: python tools/unet_graph.py"""

import onnx
from onnx import TensorProto, helper

from everseg_cascade.networks.unet import GRAPH, WEIGHTS, WIDTHS
from everseg_training.export.graphs import Graph
from everseg_training.export.standalone import to_model
from everseg_training.export.tiles import unet_graph


def build() -> onnx.ModelProto:
    graph = Graph()
    pixels, tokens = graph.input("pixels"), graph.input("tokens")
    logits, centres = unet_graph({name: graph.input(name) for name in WEIGHTS}, pixels, tokens)
    graph.output("logits", logits)
    graph.output("centres", centres())
    value, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    types = [
        value("pixels", TensorProto.UINT8, [1, "height", "width", 3]),
        value("tokens", floats, [1, WIDTHS[-1], "rows", "columns"]),
        *(value(name, floats, shape) for name, shape in WEIGHTS.items()),
        value("logits", floats, [1, 1, "height", "width"]),
        value("centres", floats, [1, 3, "half_height", "half_width"]),
    ]
    return to_model(graph, types)


if __name__ == "__main__":
    onnx.checker.check_model(model := build(), full_check=True)
    GRAPH.write_bytes(model.SerializeToString())
