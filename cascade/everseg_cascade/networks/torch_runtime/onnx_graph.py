"""Running a stored ONNX graph with torch's kernels.

A release holds its refiner only as ONNX. Run like this, it shares the device, the thread and the
captured graphs of the backbone, and `torch.vmap` turns its one prompt into a batch.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *span in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        index[axis] = slice(*span)
    return x[tuple(index)]


def _gather(x: Tensor, indices: Any, axis: int = 0) -> Tensor:
    return x[(slice(None),) * axis + (indices,)]


def _unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _pad(x: Tensor, pads: Sequence[int]) -> Tensor:
    return functional.pad(
        x, [pad for axis in reversed(range(x.ndim)) for pad in pads[axis :: x.ndim]]
    )


def _attention(query: Tensor, key: Tensor, value: Tensor, num_heads: int) -> Tensor:
    by_head = (one.unflatten(-1, (num_heads, -1)).transpose(1, 2) for one in (query, key, value))
    return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": lambda x, w, b, pads, strides, **_: functional.conv2d(x, w, b, strides, pads[:2]),
    "Cos": torch.cos,
    "Div": operator.truediv,
    "Exp": torch.exp,
    "Gather": _gather,
    "Gelu": lambda x: functional.gelu(x),
    "Gemm": lambda x, w, b, transB=0: functional.linear(x, w if transB else w.T, b),
    "LayerNormalization": lambda x, w, b, epsilon, **_: functional.layer_norm(
        x, w.shape, w, b, epsilon
    ),
    "MatMul": operator.matmul,
    "Max": torch.maximum,
    "Mul": operator.mul,
    "MultiHeadAttention": _attention,
    "Pad": _pad,
    "ReduceMax": lambda x, axes, keepdims: x.amax(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape(shape),
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Sub": operator.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}
_DEFAULTS = {
    "alpha": 1.0,
    "approximate": b"none",
    "beta": 1.0,
    "mode": b"constant",
    "noop_with_empty_axes": 0,
    "transA": 0,
}
"""The only supported values of these attributes. Any other raises a `TypeError`."""


class OnnxGraph:
    """An ONNX graph on torch. It computes in `dtype`, whatever the graph casts to."""

    def __init__(self, file: Path, dtype: torch.dtype) -> None:
        graph = onnx.load_from_string(file.read_bytes()).graph
        operators = _OPERATORS | {"Cast": lambda x, to: x.to(dtype)}

        def constant(array: Any) -> Any:
            """Integers are shapes and axes, which torch takes on the host."""
            if np.issubdtype(array.dtype, np.integer):
                return array.tolist()
            return torch.tensor(array).to(dtype)

        def step(node: onnx.NodeProto) -> Callable[..., Any]:
            given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
            changed = {name: value for name, value in given.items() if value != _DEFAULTS.get(name)}
            return partial(operators[node.op_type], **changed)

        self._constants = {a.name: constant(numpy_helper.to_array(a)) for a in graph.initializer}
        self._outputs = [output.name for output in graph.output]
        last_use = {name: at for at, node in enumerate(graph.node) for name in node.input}
        self._steps = [
            (
                step(node),
                list(node.input),
                node.output[0],
                {n for n in node.input if last_use[n] == at},
            )
            for at, node in enumerate(graph.node)
        ]

    def to(self, device: torch.device) -> None:
        self._constants = {
            name: value.to(device) if isinstance(value, Tensor) else value
            for name, value in self._constants.items()
        }

    def __call__(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        values = self._constants | inputs
        for function, names, result, spent in self._steps:
            values[result] = function(*(values[name] for name in names))
            for name in spent.difference(self._outputs):
                del values[name]
        return [values[name] for name in self._outputs]
