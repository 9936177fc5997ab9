"""The backbone's ONNX graph with side branches, which takes any class's adapter as inputs.

It is derived in a second from whichever graph a release holds, so no registry stores it.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from everseg_cascade.networks.adapter import BLOCKS, EPSILON, adapter_shapes
from everseg_cascade.networks.editing import GraphEditor
from everseg_core.errors import ConflictError


def adapter_graph(source: Path) -> onnx.ModelProto:
    """Its inputs are `pixels`, and then those of `adapter_shapes` in their order."""
    model = onnx.load_from_string(source.read_bytes())
    graph, nodes = GraphEditor(model.graph), model.graph.node
    stream = graph.residual_stream()
    attentions = [node for node in nodes if node.op_type == "MultiHeadAttention"]
    activations = [node for node in nodes if node.op_type in {"Gelu", "FastGelu"}]
    if not stream or len(activations) != len(attentions):
        message = "this release's graph cannot take an adapter; `everseg upgrade` exports a new one"
        raise ConflictError(message, code="no_adapter_graph")
    width = len(graph.value(graph.readers[stream[0]][0].input[1]))
    blocks = [*zip(stream[:-1:2], attentions, stream[1::2], activations, strict=True)][-BLOCKS:]
    for row, block in enumerate(blocks, BLOCKS - len(blocks)):
        _adapt_block(graph, np.array(row), width, *block)
    model.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in adapter_shapes(width).items()
    )
    graph.finish()
    return model


def _adapt_block(
    graph: GraphEditor,
    row: np.ndarray,
    width: int,
    first: str,
    attention: onnx.NodeProto,
    second: str,
    activation: onnx.NodeProto,
) -> None:
    """`first` and `second` are the tokens before the block's attention, and before its MLP."""
    add = graph.add

    def product(tokens: str, weights: str, *columns: np.ndarray) -> str:
        own = add("Gather", weights, row)
        own = add("Slice", own, *columns, np.array([1])) if columns else own
        return add("MatMul", tokens, add("CastLike", own, tokens))

    def normalised(tokens: str) -> str:
        gain = add("CastLike", np.ones(width, np.float32), tokens)
        return add("LayerNormalization", tokens, gain, epsilon=EPSILON)

    def branch(name: str, tokens: str, reader: onnx.NodeProto, output: str) -> None:
        change = product(product(tokens, f"{name}.down"), f"{name}.up")
        graph.feed([reader], {output: add("Add", output, change)})

    low, adapted = product(normalised(first), "qkv.down"), {}
    for index, output in enumerate(attention.input[:3]):
        columns = np.array([[index], [index + 1]]) * width
        adapted[output] = add("Add", output, product(low, "qkv.up", *columns))
    graph.feed([attention], adapted)
    branch("proj", attention.output[0], graph.readers[first][1], first)
    branch("fc1", normalised(second), activation, activation.input[0])
    branch("fc2", activation.output[0], graph.readers[second][1], second)
