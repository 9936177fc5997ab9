"""The int8 graph: the fp32 graph with its linear layers in integers.

A transformer's activations have a few huge channels, which plain quantisation turns into noise
on all the others. So each channel is first centred and scaled, and the weights take the inverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from everseg_cascade.networks.editing import GraphEditor, Linear
from everseg_core.arrays import Bytes, Floats
from everseg_training.networks.rounding import round_weights

_ORT = "com.microsoft"
_PRODUCT = f"{_ORT}::DynamicQuantizeMatMul"

_FLOAT_INPUTS = 4
"""The first block's four layers stay in float: in int8 they add as much error as all the rest."""


@dataclass
class _Statistics:
    """Of one tensor's channels, over all tokens."""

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


def to_int8(model: onnx.ModelProto, pictures: Sequence[Bytes]) -> bool:
    """Rewrite `model` in place, fitted on `pictures`. False where it is mostly convolutions."""
    linears = GraphEditor(model.graph).linears()
    size = sum(linear.weight.size for group in linears.values() for linear in group)
    total = sum(np.prod(tensor.dims) for tensor in model.graph.initializer)
    if 2 * size < total or len(linears) <= _FLOAT_INPUTS:
        return False
    quantise_linears(model, pictures, skip=_FLOAT_INPUTS)
    for node in model.graph.node:
        if node.op_type == "Gelu":
            # The tanh form is faster, and its error is far below that of the integers.
            node.op_type, node.domain = "FastGelu", _ORT
            del node.attribute[:]
    if all(opset.domain != _ORT for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_ORT, 1))
    return True


def quantise_linears(model: onnx.ModelProto, pictures: Sequence[Bytes], skip: int = 0) -> None:
    """All that are still in float, but for those that read the first `skip` tensors."""
    graph = GraphEditor(model.graph)
    linears = graph.linears()
    for name, seen in _observe(model, list(linears)[skip:], pictures).items():
        _quantise(graph, name, linears[name], seen)
    graph.finish()


def _observe(
    model: onnx.ModelProto, names: list[str], pictures: Sequence[Bytes]
) -> dict[str, _Statistics]:
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    del model.graph.output[-len(names) :]
    seen = {name: _Statistics() for name in names}
    for picture in pictures:
        for name, values in zip(names, session.run(names, {"pixels": picture[None]}), strict=True):
            seen[name].add(values)
    return seen


def _quantise(graph: GraphEditor, name: str, linears: list[Linear], seen: _Statistics) -> None:
    """Rewrite the layers that read the tensor `name`."""
    source, mean = graph.makers[name], seen.total / seen.count
    shift, scale = np.zeros_like(mean), np.ones_like(mean)
    inputs, peak = name, None
    if source.op_type in {"Gelu", "FastGelu"}:
        # Here it is tokens, not channels, that stand out. So each is divided by its own peak.
        highest = graph.add("ReduceMax", name, np.array([-1]))
        peak = graph.add("Max", highest, np.array(0.5, np.float32))
        inputs = graph.add("Div", name, peak)
    elif graph.is_private_norm(name, readers=len(linears)):
        shift, scale = mean, _balance(np.maximum(seen.high - mean, mean - seen.low), linears)
        gain, offset = map(graph.value, source.input[1:])
        source.input[1:] = map(graph.constant, (gain / scale, (offset - shift) / scale))
    else:
        scale = _balance(np.maximum(seen.high, -seen.low), linears)
        inputs = graph.add("Mul", name, 1 / scale)

    covariance = (seen.products / seen.count - np.outer(mean, mean)) / np.outer(scale, scale)
    for linear in linears:
        weight, steps = round_weights(linear.weight * scale[:, None], covariance)
        # Whatever the rounding does to the mean token is put right by the bias.
        bias = linear.bias + mean @ linear.weight - (mean - shift) / scale @ (weight * steps)
        if peak is None:
            result = graph.add(_PRODUCT, inputs, weight, steps, "", bias)
        else:
            product = graph.add(_PRODUCT, inputs, weight, steps)
            result = graph.add("Add", graph.add("Mul", product, peak), bias)
        graph.replace(linear.nodes, result)


def _balance(reach: Floats, linears: list[Linear]) -> Floats:
    """Divisors for the channels that share their spread evenly with the weights (SmoothQuant)."""
    weight = np.hstack([linear.weight for linear in linears])
    use = np.sqrt(np.mean((weight / np.abs(weight).max(0).clip(1e-20)) ** 2, 1))
    # The floors stand in for what a few pictures did not show.
    scale = np.sqrt((reach + 0.1 * np.median(reach) + 1e-12) / (use + 0.01 * use.mean() + 1e-12))
    return np.asarray(scale / np.median(scale), np.float32)
