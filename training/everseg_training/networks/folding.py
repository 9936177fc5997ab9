"""Folding an int8 graph's elementwise steps into the weights beside them."""

import numpy as np
import onnx_ir as ir

from everseg_cascade.networks.editing import GraphEditor, array_of, inputs_of, replace

_INT8_PRODUCT = "DynamicQuantizeMatMul"


def fold_elementwise(model: ir.Model) -> None:
    """Rewrite `model` in place. It computes the same function, except for rounding."""
    graph = GraphEditor(model)
    for convolution in graph.nodes("Conv"):
        _fold_normalisation(graph, convolution)
    for attention in graph.nodes("MultiHeadAttention"):
        _fold_output_scale(graph, attention)
    graph.finish()


def _fold_normalisation(graph: GraphEditor, convolution: ir.Node) -> None:
    """Fold the input normalisation into the patch embedding, unless that layer has padding."""
    chain = [convolution]
    for kind in ("Transpose", "Mul", "Sub"):
        producer = inputs_of(chain[0])[0].producer()
        if producer is None or producer.op_type != kind:
            return
        chain.insert(0, producer)
    shift, scaling, transpose, _ = chain
    if any(convolution.attributes.get_ints("pads", ())):
        return
    mean, scale = (array_of(node.inputs[1]).reshape(-1, 1, 1) for node in (shift, scaling))
    weight, *bias = map(array_of, convolution.inputs[1:])
    weight = weight * scale
    offset = np.asarray(sum(bias) - (weight * mean).sum((1, 2, 3), np.float64), np.float32)
    images = graph.add("Transpose", shift.inputs[0], **transpose.attributes)
    replace(convolution, graph.add("Conv", images, weight, offset, **convolution.attributes))


def _fold_output_scale(graph: GraphEditor, attention: ir.Node) -> None:
    """Fold the channel scale after an attention into the layer that computes its values."""
    values, attended = inputs_of(attention)[2].producer(), attention.outputs[0]
    [scaling, *others] = attended.consumers()
    if others or not values or (values.op_type, scaling.op_type) != (_INT8_PRODUCT, "Mul"):
        return
    scale = array_of(scaling.inputs[1])
    for steps_or_bias in (2, 4):
        scaled = array_of(values.inputs[steps_or_bias]) * scale
        values.replace_input_with(steps_or_bias, graph.constant(scaled))
    replace(scaling, attended)
