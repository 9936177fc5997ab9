"""The backbone's ONNX graph with side branches, which takes any class's adapter as inputs.

It is derived in about a second from the release's graph, so no registry stores it.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from everseg_cascade.networks.adapter import BLOCKS, EPSILON, adapter_shapes
from everseg_cascade.networks.editing import GraphEditor, array_of, inputs_of, reroute
from everseg_core.errors import ConflictError


def adapter_graph(source: Path) -> onnx.ModelProto:
    """Rewrite the backbone's graph to take an adapter's weights as inputs.

    The graph's inputs are `pixels`, then the arrays of `adapter_shapes` in order.
    """
    graph = GraphEditor(model := ir.load(source))
    stream = graph.residual_stream()
    attentions = graph.nodes("MultiHeadAttention")
    activations = graph.nodes("Gelu", "FastGelu")
    if not stream or len(activations) != len(attentions):
        message = "this release's graph cannot take an adapter; `everseg upgrade` exports a new one"
        raise ConflictError(message, code="no_adapter_graph")
    width = len(array_of(stream[0].consumers()[0].inputs[1]))
    shapes = adapter_shapes(width).items()
    adapter = {name: ir.val(name, ir.DataType.FLOAT, shape) for name, shape in shapes}
    model.graph.inputs.extend(adapter.values())
    blocks = [*zip(stream[:-1:2], attentions, stream[1::2], activations, strict=True)][-BLOCKS:]
    for row, block in enumerate(blocks, BLOCKS - len(blocks)):
        _adapt_block(graph, adapter, np.array(row), width, *block)
    graph.finish()
    return ir.to_proto(model)


def _adapt_block(
    graph: GraphEditor,
    adapter: Mapping[str, ir.Value],
    row: np.ndarray,
    width: int,
    first: ir.Value,
    attention: ir.Node,
    second: ir.Value,
    activation: ir.Node,
) -> None:
    """Add the adapter's layers to one transformer block.

    `first` and `second` are the tokens before the block's attention, and before its MLP.
    """
    add = graph.add

    def product(tokens: ir.Value, weights: str, *columns: np.ndarray) -> ir.Value:
        own = add("Gather", adapter[weights], row)
        own = add("Slice", own, *columns, np.array([1])) if columns else own
        return add("MatMul", tokens, add("CastLike", own, tokens))

    def normalised(tokens: ir.Value) -> ir.Value:
        gain = add("CastLike", np.ones(width, np.float32), tokens)
        return add("LayerNormalization", tokens, gain, epsilon=EPSILON)

    def branch(name: str, tokens: ir.Value, reader: ir.Node, output: ir.Value) -> None:
        change = product(product(tokens, f"{name}.down"), f"{name}.up")
        reroute([reader], output, add("Add", output, change))

    low = product(normalised(first), "qkv.down")
    for index, output in enumerate(inputs_of(attention)[:3]):
        columns = np.array([[index], [index + 1]]) * width
        reroute([attention], output, add("Add", output, product(low, "qkv.up", *columns)))
    branch("proj", attention.outputs[0], first.consumers()[1], first)
    branch("fc1", normalised(second), activation, inputs_of(activation)[0])
    branch("fc2", activation.outputs[0], second.consumers()[1], second)
