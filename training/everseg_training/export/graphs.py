"""Writing an ONNX graph as arithmetic, so that array code can be traced into one.

This only records operators, and needs no ONNX package. Python's floats become float32, and its
integers int64.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Operand: TypeAlias = "Value | NDArray[Any] | np.generic | float | Sequence[Operand]"
FLOAT, UINT8, INT32, INT64, DOUBLE = 1, 2, 6, 7, 11
"""ONNX's numbers for these types."""
_END = 2**62


@dataclass(frozen=True)
class Node:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass
class Scope:
    """The graph itself, a branch, or the body of a loop."""

    inputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


class Graph:
    def __init__(self) -> None:
        self.scope = Scope()
        self.constants: dict[str, NDArray[Any]] = {}
        self._numbers = count()

    def input(self, name: str) -> "Value":
        self.scope.inputs.append(name)
        return Value(self, name)

    def output(self, name: str, value: Operand) -> None:
        self.scope.nodes.append(Node("Identity", [self.value(value).name], [name], {}))
        self.scope.outputs.append(name)

    def value(self, operand: Operand) -> "Value":
        """Convert an operand to a graph value.

        Equal constants are stored once. A list that holds values is stacked.
        """
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Sequence) and any(isinstance(one, Value) for one in operand):
            return self.op("Concat", *(self.op("Unsqueeze", one, [0]) for one in operand), axis=0)
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(np.float32)
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        self.constants[name := f"c{digest.hexdigest()[:16]}"] = array
        return Value(self, name)

    def ops(
        self, kind: str, outputs: int, *inputs: "Operand | None", **attributes: Any
    ) -> list["Value"]:
        """An operator with several results. None is an input that is left out."""
        names = ["" if one is None else self.value(one).name for one in inputs]
        results = [self._fresh() for _ in range(outputs)]
        self.scope.nodes.append(Node(kind, names, results, attributes))
        return [Value(self, name) for name in results]

    def op(self, kind: str, *inputs: "Operand | None", **attributes: Any) -> "Value":
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def when(
        self,
        condition: "Value | None",
        then: Callable[[], Sequence["Value"]],
        otherwise: Sequence[Operand],
    ) -> list["Value"]:
        """An `If` node that runs `then` only if the condition holds. None means always."""
        if condition is None:
            return list(then())
        yes, no = self._within([], then), self._within([], lambda: otherwise)
        return self.ops("If", len(otherwise), condition, then_branch=yes, else_branch=no)

    def stacked(self, times: "Value", body: Callable[["Value"], "Value"]) -> "Value":
        """A `Loop` node that stacks `body(0)` to `body(times - 1)` along a new first axis."""
        turn, goes_on = (Value(self, self._fresh()) for _ in range(2))
        scope = self._within([turn.name, goes_on.name], lambda: [goes_on, body(turn)])
        return self.op("Loop", times, np.True_, body=scope)

    def _within(self, inputs: list[str], write: Callable[[], Sequence[Operand]]) -> Scope:
        outer, self.scope = self.scope, Scope(inputs)
        for result in write():
            self.output(self._fresh(), result)
        inner, self.scope = self.scope, outer
        return inner

    def _fresh(self) -> str:
        return f"v{next(self._numbers)}"


def _binary(kind: str, *, swapped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda own, other: own.graph.op(kind, *((other, own) if swapped else (own, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph, with NumPy's operators. `namespace` has the array API's functions."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # So that NumPy leaves `array + value` to the methods below.
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swapped=True)
    __floordiv__, __mod__ = _binary("Div"), _binary("Mod")
    __gt__, __and__ = _binary("Greater"), _binary("And")

    def __getitem__(self, index: Any) -> "Value":
        """Takes rows, or an index that starts with `...`."""
        if not isinstance(index, tuple):
            return self.take(index)
        assert index[0] is ...
        value, axis = self, -1
        for part in reversed(index[1:]):
            if part is None:
                value = value.op("Unsqueeze", [axis])
            elif not isinstance(part, slice):
                value = value.take(part, axis)
            elif part != slice(None):
                stop = _END if part.stop is None else part.stop
                value = value.op("Slice", [part.start or 0], [stop], [axis], [part.step or 1])
            axis -= not isinstance(part, int)
        return value

    @property
    def mT(self) -> "Value":
        """The transpose. A graph takes one photo, so only matrices are transposed."""
        return self.transpose(1, 0)

    @property
    def shape(self) -> "Value":
        return self.op("Shape")

    def op(self, kind: str, *others: "Operand | None", **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def astype(self, kind: int) -> "Value":
        return self.op("Cast", to=kind)

    def reshape(self, *shape: Operand) -> "Value":
        return self.op("Reshape", shape)

    def transpose(self, *order: int) -> "Value":
        return self.op("Transpose", perm=list(order))

    def take(self, indices: Operand, axis: int = 0) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def length(self, axis: int) -> "Value":
        return self.shape[axis]

    def arange(self) -> "Value":
        return self.graph.op("Range", 0, self, 1)

    def rounded(self) -> "Value":
        """Round to int64, with halves going to the even integer, as in Python."""
        return self.op("Round").astype(INT64)

    def where(self, then: Operand, otherwise: Operand) -> "Value":
        return self.op("Where", then, otherwise)

    def sum(self, axis: int, *, keepdims: bool = False) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=int(keepdims))

    def mean(self, axis: int, *, keepdims: bool = False) -> "Value":
        return self.op("ReduceMean", [axis], keepdims=int(keepdims))

    def max(self, axis: int) -> "Value":
        return self.op("ReduceMax", [axis], keepdims=0)

    def any(self) -> "Value":
        return self.astype(INT32).max(0) > np.int32(0)
