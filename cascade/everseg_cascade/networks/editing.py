"""Editing a transformer's ONNX graph, with onnx-ir. New nodes go anywhere: `finish` sorts them."""

from collections.abc import Collection
from itertools import count
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

Operand = ir.Value | NDArray[Any] | None
"""An array becomes a constant, and None is an optional input that is left out."""


class GraphEditor:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph = model, model.graph

    def nodes(self, *op_types: str) -> list[ir.Node]:
        return [node for node in self.graph if node.op_type in op_types]

    def residual_stream(self) -> list[ir.Value]:
        """The tokens before each attention and each MLP, and after the last block.

        Each one feeds a LayerNormalization and an Add. The list is empty if any block differs.
        """
        attentions = self.nodes("MultiHeadAttention")
        node = attentions[0] if attentions else None
        while node is not None and node.op_type != "LayerNormalization":
            node = inputs_of(node)[0].producer()
        if node is None:
            return []
        stream = [inputs_of(node)[0]]
        for _ in range(2 * len(attentions)):
            consumers = stream[-1].consumers()[:2]
            if [consumer.op_type for consumer in consumers] != ["LayerNormalization", "Add"]:
                return []
            stream.append(consumers[1].outputs[0])
        return stream

    def constant(self, array: NDArray[Any]) -> ir.Value:
        names = (f"constant.{number}" for number in count(len(self.graph.initializers)))
        name = next(name for name in names if name not in self.graph.initializers)
        value = ir.Value(name=name, const_value=ir.tensor(array, name=name))
        self.graph.register_initializer(value)
        return value

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """`operator` is `[domain::]name`. Returns its output; for TopK, the indices."""
        domain, _, op_type = operator.rpartition("::")
        values = [i if i is None or isinstance(i, ir.Value) else self.constant(i) for i in inputs]
        outputs = 2 if op_type == "TopK" else 1
        node = ir.node(op_type, values, attributes, domain=domain, num_outputs=outputs)
        self.graph.append(node)
        return node.outputs[-1]

    def finish(self) -> None:
        """Drop what is unused, sort the nodes, and forget the shapes that may no longer hold."""
        RemoveUnusedNodesPass()(self.model)
        self.graph.sort()
        NameFixPass()(self.model)
        for value in (value for node in self.graph for value in node.outputs):
            if not value.is_graph_output():
                value.type = value.shape = None


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, without the omitted optional ones."""
    return [value for value in node.inputs if value is not None]


def array_of(constant: ir.Value | None) -> NDArray[Any]:
    assert constant is not None and constant.const_value is not None
    return constant.const_value.numpy()


def reroute(consumers: Collection[ir.Node], old: ir.Value, new: ir.Value) -> None:
    """Make these `consumers`, and no other node, read `new` in place of `old`."""
    for node, index in old.uses():
        if node in consumers:
            node.replace_input_with(index, new)


def replace(node: ir.Node, new: ir.Value) -> None:
    """Everything that reads the node's output reads `new` instead."""
    old = node.outputs[0]
    new.type, new.shape = old.type, old.shape
    new.name, old.name = old.name, new.name
    old.replace_all_uses_with(new, replace_graph_outputs=True)
