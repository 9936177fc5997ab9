"""The int8 graph: the fp32 graph with its linear layers in integers.

A transformer's activations have a few huge channels, which plain quantisation turns into noise
on all the others. So each channel is first centred and scaled, and the weights take the inverse.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from everseg_cascade.networks.editing import GraphEditor, array_of, inputs_of, replace
from everseg_core.arrays import Bytes, Floats
from everseg_training.networks.rounding import round_weights

_ORT = "com.microsoft"
_PRODUCT = f"{_ORT}::DynamicQuantizeMatMul"

_FLOAT_INPUTS = 4
"""The first block's four layers stay in float: in int8 they add as much error as all the rest."""


@dataclass(frozen=True)
class _Linear:
    """A product with constant weights, and any constant shifts and scales that follow it."""

    product: ir.Node
    last: ir.Node
    weight: Floats
    """(inputs, outputs)"""
    bias: Floats


@dataclass
class _Statistics:
    """Running statistics of one tensor's channels, over all tokens."""

    count: int = 0
    total: Any = 0
    products: Any = 0
    low: Any = np.inf
    high: Any = -np.inf

    def add(self, values: Floats) -> None:
        tokens = values.reshape(-1, values.shape[-1])
        self.count += len(tokens)
        self.total += tokens.sum(0)
        self.products += tokens.T @ tokens
        self.low = np.minimum(self.low, tokens.min(0))
        self.high = np.maximum(self.high, tokens.max(0))


def to_int8(model: ir.Model, pictures: Sequence[Bytes]) -> bool:
    """Quantise `model` in place, calibrated on `pictures`. False if it is mostly convolutions."""
    linears = _linears(model)
    size = sum(linear.weight.size for group in linears.values() for linear in group)
    total = sum(array_of(constant).size for constant in model.graph.initializers.values())
    if 2 * size < total or len(linears) <= _FLOAT_INPUTS:
        return False
    quantise_linears(model, pictures, skip=_FLOAT_INPUTS)
    for node in GraphEditor(model).nodes("Gelu"):
        # The tanh form is faster, and its error is far below that of the integers.
        node.op_type, node.domain = "FastGelu", _ORT
        node.attributes.clear()
    model.opset_imports.setdefault(_ORT, 1)
    return True


def quantise_linears(model: ir.Model, pictures: Sequence[Bytes], skip: int = 0) -> None:
    """Quantise the float linear layers, except those that read the first `skip` tensors."""
    graph, linears = GraphEditor(model), _linears(model)
    tensors = list(linears)[skip:]
    for tensor, seen in zip(tensors, _observe(model, tensors, pictures), strict=True):
        _quantise(graph, linears[tensor], seen)
    graph.finish()


def _linears(model: ir.Model) -> dict[ir.Value, list[_Linear]]:
    """The linear layers, grouped by the tensor that they read, in the graph's order."""
    found = defaultdict(list)
    for node in GraphEditor(model).nodes("MatMul"):
        tensor, constant = inputs_of(node)
        if tensor.producer() is not None and constant.is_initializer():
            weight = array_of(constant)
            if weight.ndim == 2 and min(weight.shape) >= 32:
                found[tensor].append(_linear(node, weight))
    return found


def _linear(product: ir.Node, weight: Floats) -> _Linear:
    last, bias = product, np.zeros(weight.shape[1], np.float32)
    while len(uses := last.outputs[0].uses()) == 1:
        [(node, _)] = uses
        arrays = [array_of(value) for value in inputs_of(node) if value.is_initializer()]
        if node.op_type not in {"Add", "Mul"} or [a.shape for a in arrays] != [bias.shape]:
            break
        last = node
        if node.op_type == "Add":
            bias = bias + arrays[0]
        else:
            weight, bias = weight * arrays[0], bias * arrays[0]
    return _Linear(product, last, weight, bias)


def _observe(
    model: ir.Model, tensors: list[ir.Value], pictures: Sequence[Bytes]
) -> list[_Statistics]:
    proto, names = ir.to_proto(model), [tensor.name for tensor in tensors]
    proto.graph.output.extend(map(ir.to_proto, tensors))
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    seen = [_Statistics() for _ in tensors]
    for picture in pictures:
        for one, values in zip(seen, session.run(names, {"pixels": picture[None]}), strict=True):
            one.add(values)
    return seen


def _quantise(graph: GraphEditor, linears: list[_Linear], seen: _Statistics) -> None:
    """Rewrite the layers that read one tensor."""
    tensor = inputs_of(linears[0].product)[0]
    source, mean = tensor.producer(), seen.total / seen.count
    assert source is not None
    shift, scale = np.zeros_like(mean), np.ones_like(mean)
    inputs, peak = tensor, None
    if source.op_type in {"Gelu", "FastGelu"}:
        # After a GELU the outliers are tokens, not channels, so divide each token by its own peak.
        highest = graph.add("ReduceMax", tensor, np.array([-1]))
        peak = graph.add("Max", highest, np.array(0.5, np.float32))
        inputs = graph.add("Div", tensor, peak)
    elif _is_affine_norm(source) and len(tensor.uses()) == len(linears):
        shift, scale = mean, _balance(np.maximum(seen.high - mean, mean - seen.low), linears)
        gain, offset = map(array_of, source.inputs[1:])
        source.replace_input_with(1, graph.constant(gain / scale))
        source.replace_input_with(2, graph.constant((offset - shift) / scale))
    else:
        scale = _balance(np.maximum(seen.high, -seen.low), linears)
        inputs = graph.add("Mul", tensor, 1 / scale)

    covariance = (seen.products / seen.count - np.outer(mean, mean)) / np.outer(scale, scale)
    for linear in linears:
        weight, steps = round_weights(linear.weight * scale[:, None], covariance)
        # The bias corrects the error that rounding makes on the mean token.
        bias = linear.bias + mean @ linear.weight - (mean - shift) / scale @ (weight * steps)
        if peak is None:
            result = graph.add(_PRODUCT, inputs, weight, steps, None, bias)
        else:
            product = graph.add(_PRODUCT, inputs, weight, steps)
            result = graph.add("Add", graph.add("Mul", product, peak), bias)
        replace(linear.last, result)


def _is_affine_norm(node: ir.Node) -> bool:
    constants = [value.is_initializer() for value in inputs_of(node)[1:]]
    return node.op_type == "LayerNormalization" and constants == [True, True]


def _balance(reach: Floats, linears: list[_Linear]) -> Floats:
    """Channel divisors that split the range evenly between inputs and weights (SmoothQuant)."""
    weight = np.hstack([linear.weight for linear in linears])
    use = np.sqrt(np.mean((weight / np.abs(weight).max(0).clip(1e-20)) ** 2, 1))
    # The floors allow for values that the few calibration pictures did not show.
    scale = np.sqrt((reach + 0.1 * np.median(reach) + 1e-12) / (use + 0.01 * use.mean() + 1e-12))
    return np.asarray(scale / np.median(scale), np.float32)
