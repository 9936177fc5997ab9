"""The part of the array API that the patch stage uses, for a graph's values."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

from everseg_cascade import ops
from everseg_cascade.features import DISTANCE_COSTS, WINDOW_STEPS, Features, PatchLayout
from everseg_cascade.networks.reference import Reference
from everseg_core.arrays import Floats
from everseg_training.export.graphs import FLOAT, Operand, Value


def features_graph(patches: Value, middle: Value, summary: Value, reference: Reference) -> Features:
    """`Features` in a graph. Each lazy form can be read only in the scope that first used it."""
    grid = patches.length(1), patches.length(2)
    rows, columns = (
        (count.arange().reshape(-1, 1) + WINDOW_STEPS).op("Clip", 0, count - 1) for count in grid
    )
    places = rows.op("Unsqueeze", [1, 3]) * grid[1] + columns.op("Unsqueeze", [1])
    count = grid[0] * grid[1]
    valid, total = patches.graph.op("Expand", 1.0, [count, 1]), count.astype(FLOAT).reshape(1, 1)
    window = places.op("Flatten", axis=2)
    layout = PatchLayout(cast(tuple[int, int], grid), window, valid, total, DISTANCE_COSTS)
    flat = (one.op("Flatten", axis=3) for one in (patches, middle))
    return Features(next(flat), next(flat), summary, layout, reference.whiten)


def _unary(kind: str) -> Callable[[Value], Value]:
    return lambda value: value.op(kind)


def _convolve(values: Value, grid: tuple[Operand, Operand], kernel: Floats, dilation: int) -> Value:
    weight = kernel.reshape(3, 3, -1, kernel.shape[1]).transpose(3, 2, 0, 1)
    planes = values.mT.reshape(1, -1, *grid)
    planes = planes.op("Conv", weight, dilations=[dilation] * 2, pads=[dilation] * 4)
    return planes.op("Flatten", axis=2).mT


_NAMESPACE = SimpleNamespace(
    float32=FLOAT,
    astype=Value.astype,
    clip=lambda value, low, high: value.op("Clip", low, high),
    concat=lambda values, axis: values[0].op("Concat", *values[1:], axis=axis),
    cumulative_sum=lambda value, axis: value.op("CumSum", axis),
    max=Value.max,
    mean=Value.mean,
    ones_like=lambda value: value.graph.op("Expand", 1.0, value.shape),
    sum=Value.sum,
    take_along_axis=lambda value, indices, axis: value.op("GatherElements", indices, axis=axis),
    where=Value.where,
    **{name: _unary(name.capitalize()) for name in ("exp", "log", "round", "sqrt", "tanh")},
)
ops.namespace.register(Value, lambda _: _NAMESPACE)
ops.sigmoid.register(Value, _unary("Sigmoid"))
ops.exp_in_place.register(Value, _unary("Exp"))
ops.softmax.register(Value, _unary("Softmax"))
ops.unit.register(Value, lambda value: value / value.op("ReduceL2", [-1]).op("Max", 1e-12))
ops.top_k.register(Value, lambda value, count: value.graph.ops("TopK", 2, value, [count])[0])
ops.convolve.register(Value, _convolve)
ops.split_last.register(Value, lambda value, groups: value.reshape(0, groups, -1))
ops.window_products.register(Value, ops.window_products_from_all)
