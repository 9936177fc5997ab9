"""Finding the layers of an ONNX graph, and putting other nodes in their place or before them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from everseg_core.arrays import Floats

_PREFIX = "edit."


@dataclass(frozen=True)
class Linear:
    nodes: list[onnx.NodeProto]
    """A product with constant weights, and any constant shifts and scales that follow it."""
    weight: Floats
    """(inputs, outputs)"""
    bias: Floats


class GraphEditor:
    """`add` nodes, let them `replace` or `feed` others, and `finish` once."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._added: list[onnx.NodeProto] = []
        self._replaced: dict[str, list[onnx.NodeProto]] = {}
        self.makers = {name: node for node in graph.node for name in node.output}
        edited = (name for name in [*self.makers, *self._constants] if name.startswith(_PREFIX))
        self._count = max((int(name.removeprefix(_PREFIX)) for name in edited), default=0)
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)

    def linears(self) -> dict[str, list[Linear]]:
        """By the tensor that they read, in the graph's order."""
        found = defaultdict(list)
        for node in self._graph.node:
            is_product = node.op_type == "MatMul" and node.input[0] in self.makers
            if is_product and node.input[1] in self._constants:
                weight = self.value(node.input[1])
                if weight.ndim == 2 and min(weight.shape) >= 32:
                    found[node.input[0]].append(self._linear(node, weight))
        return found

    def residual_stream(self) -> list[str]:
        """A transformer's tokens before each attention and each MLP, and after the last block.

        The first two readers of each are a norm and a sum. Empty unless every block is like that.
        """
        attentions = [node for node in self._graph.node if node.op_type == "MultiHeadAttention"]
        if not attentions:
            return []
        node = attentions[0]
        while node.op_type != "LayerNormalization":
            if node.input[0] not in self.makers:
                return []
            node = self.makers[node.input[0]]
        stream = [node.input[0]]
        for _ in range(2 * len(attentions)):
            readers = self.readers[stream[-1]][:2]
            if [reader.op_type for reader in readers] != ["LayerNormalization", "Add"]:
                return []
            stream.append(readers[1].output[0])
        return stream

    def is_private_norm(self, name: str, readers: int) -> bool:
        """Whether `name` comes from a layer norm with a gain and an offset, for so few readers."""
        node = self.makers[name]
        return (
            node.op_type == "LayerNormalization"
            and len(self.readers[name]) == readers
            and [part in self._constants for part in node.input[1:]] == [True, True]
        )

    def value(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self._constants[name])

    def constant(self, value: NDArray[Any]) -> str:
        name = self._fresh_name()
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """`operator` is `[domain::]name`. Returns the name of its result; for TopK, the indices."""
        domain, _, kind = operator.rpartition("::")
        names = [part if isinstance(part, str) else self.constant(part) for part in inputs]
        results = [self._fresh_name() for _ in range(2 if kind == "TopK" else 1)]
        self._added.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return results[-1]

    def replace(self, chain: list[onnx.NodeProto], result: str) -> None:
        """Put the nodes added since the last call, which end in `result`, in place of `chain`."""
        assert self._added[-1].output[0] == result
        self._added[-1].output[0] = chain[-1].output[0]
        self._replaced |= {node.output[0]: [] for node in chain}
        self._replaced[chain[0].output[0]], self._added = self._added, []

    def feed(self, nodes: list[onnx.NodeProto], results: Mapping[str, str]) -> None:
        """Put the nodes added since the last call before `nodes`, which read `results` instead."""
        for node in nodes:
            node.input[:] = [results.get(part, part) for part in node.input]
        self._replaced[nodes[0].output[0]], self._added = [*self._added, nodes[0]], []

    def finish(self) -> None:
        graph = self._graph
        nodes = [new for node in graph.node for new in self._replaced.get(node.output[0], [node])]
        used = {name for node in nodes for name in node.input}
        constants = [tensor for tensor in graph.initializer if tensor.name in used]
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))

    def _linear(self, product: onnx.NodeProto, weight: Floats) -> Linear:
        nodes, bias = [product], np.zeros(weight.shape[1], np.float32)
        while len(readers := self.readers[nodes[-1].output[0]]) == 1:
            [node] = readers
            values = [self.value(name) for name in node.input if name in self._constants]
            if node.op_type not in {"Add", "Mul"} or [v.shape for v in values] != [bias.shape]:
                break
            nodes.append(node)
            if node.op_type == "Add":
                bias = bias + values[0]
            else:
                weight, bias = weight * values[0], bias * values[0]
        return Linear(nodes, weight, bias)

    def _fresh_name(self) -> str:
        self._count += 1
        return f"{_PREFIX}{self._count}"
