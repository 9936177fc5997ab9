"""Folding an int8 graph's elementwise steps into the weights beside them."""

import numpy as np
import onnx

from everseg_cascade.networks.editing import GraphEditor


def fold_elementwise(model: onnx.ModelProto) -> None:
    """Rewrite `model` in place. It computes the same function, but for rounding."""
    graph = GraphEditor(model.graph)
    for node in model.graph.node:
        if node.op_type == "Conv":
            _fold_normalisation(graph, node)
        elif node.op_type == "MultiHeadAttention":
            _fold_output_scale(graph, node)
    graph.finish()


def _fold_normalisation(graph: GraphEditor, convolution: onnx.NodeProto) -> None:
    """The pixels' mean and scale go into the patch embedding, if that pads nothing."""
    chain = [convolution]
    for kind in ("Transpose", "Mul", "Sub"):
        maker = graph.makers.get(chain[0].input[0])
        if maker is None or maker.op_type != kind:
            return
        chain.insert(0, maker)
    shift, scaling, transpose, _ = chain
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in convolution.attribute}
    if any(attributes.get("pads", ())):
        return
    mean, scale = (graph.value(node.input[1]).reshape(-1, 1, 1) for node in (shift, scaling))
    weight, *bias = map(graph.value, convolution.input[1:])
    weight = weight * scale
    offset = np.asarray(sum(bias) - (weight * mean).sum((1, 2, 3), np.float64), np.float32)
    images = graph.add("Transpose", shift.input[0], perm=list(transpose.attribute[0].ints))
    graph.replace(chain, graph.add("Conv", images, weight, offset, **attributes))


def _fold_output_scale(graph: GraphEditor, attention: onnx.NodeProto) -> None:
    """Attention is linear in its values, so their layer can scale the channels instead."""
    values = graph.makers[attention.input[2]]
    [scaling, *others] = graph.readers[attention.output[0]]
    if others or (values.op_type, scaling.op_type) != ("DynamicQuantizeMatMul", "Mul"):
        return
    scale = graph.value(scaling.input[1])
    for steps_or_bias in (2, 4):
        values.input[steps_or_bias] = graph.constant(
            graph.value(values.input[steps_or_bias]) * scale
        )
    graph.replace([scaling], graph.add("Identity", attention.output[0]))
