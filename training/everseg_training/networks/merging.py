"""Token merging for dense features, after Bolya et al., 2023: later blocks see fewer patches.

The patches form a chequerboard. Where the image is uniform, a black patch is nearly a blend of its
four white neighbours, and those that a blend predicts best skip the later blocks. At each output, a
merged patch is its own token from before the merge, plus that blend of its neighbours' change.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from everseg_cascade.networks.editing import GraphEditor, reroute

Schedule = Mapping[float, float]
"""Maps a share of the depth to the share of patches merged from there on, at most a half."""

_FIRST, _SECOND, _LAST = np.array([0]), np.array([1]), np.array([-1])
_STEPS = (np.array([0, 0, 1, -1]), np.array([1, -1, 0, 0]))
"""The row and column offsets of a patch's four neighbours."""


@dataclass(frozen=True)
class _Board:
    """The chequerboard, as indices into all tokens, including the class and register tokens."""

    places: ir.Value
    """(tokens,): 0, 1, 2 ..."""
    patches: ir.Value
    """The number of patches, as a float."""
    black: ir.Value
    """(black,)"""
    neighbours: ir.Value
    """(black, 4)"""


@dataclass(frozen=True)
class _Merge:
    whole: ir.Value
    """(tokens, width): before the merge."""
    kept: ir.Value
    """(kept, width)"""
    neighbours: ir.Value
    """(merged, 4): places among the kept."""
    weights: ir.Value
    """(merged, 1, 4)"""
    order: ir.Value
    """(tokens,): each token's index in the kept tokens followed by the merged ones."""


def merge_patches(model: ir.Model, stride: int, schedule: Schedule) -> bool:
    """Rewrite `model` in place, for one image a pass. False unless it is a plain transformer."""
    graph = GraphEditor(model)
    stream = graph.residual_stream()[::2]
    shares = {round(depth * (len(stream) - 1)): share for depth, share in schedule.items()}
    if not stream or max(shares) >= len(stream) - 1:
        return False
    board, merge = None, None
    for block, tokens in enumerate(stream):
        # A block reads its input twice, before any output does. The last tensor feeds no block.
        readers, inner = tokens.consumers(), 0 if tokens is stream[-1] else 2
        outputs = readers[inner:]
        if block not in shares and not (merge and outputs):
            continue
        whole = _unmerge(graph, merge, tokens) if merge else graph.add("Squeeze", tokens, _FIRST)
        reroute(outputs, tokens, graph.add("Unsqueeze", whole, _FIRST))
        if block in shares:
            board = board or _board(graph, whole, stride)
            merge = _merge(graph, board, whole, shares[block])
            reroute(readers[:inner], tokens, graph.add("Unsqueeze", merge.kept, _FIRST))
    graph.finish()
    return True


def _board(graph: GraphEditor, tokens: ir.Value, stride: int) -> _Board:
    add, zero, one = graph.add, np.array(0), np.array(1)
    grid = add("Div", add("Shape", graph.graph.inputs[0]), np.array(stride))
    rows, columns = (add("Gather", grid, np.array(axis)) for axis in (1, 2))
    count, patches = add("Gather", add("Shape", tokens), zero), add("Mul", rows, columns)
    prefix = add("Sub", count, patches)

    def square(patch: ir.Value) -> tuple[ir.Value, ir.Value]:
        return add("Div", patch, columns), add("Mod", patch, columns)

    def stepped(position: ir.Value, axis: int) -> ir.Value:
        """Each neighbour's position along an axis, reflected at the board's edges."""
        last = add("Sub", (rows, columns)[axis], one)
        inside = add("Abs", add("Add", position, _STEPS[axis]))
        return add("Sub", last, add("Abs", add("Sub", last, inside)))

    colour = add("Mod", add("Add", *square(add("Range", zero, patches, one))), np.array(2))
    black = add("Reshape", add("NonZero", colour), _LAST)
    row, column = square(add("Unsqueeze", black, _SECOND))
    neighbours = add("Add", add("Mul", stepped(row, 0), columns), stepped(column, 1))
    return _Board(
        places=add("Range", zero, count, one),
        patches=add("Cast", patches, to=ir.DataType.FLOAT),
        black=add("Add", black, prefix),
        neighbours=add("Add", neighbours, prefix),
    )


def _merge(graph: GraphEditor, board: _Board, tokens: ir.Value, share: float) -> _Merge:
    """Drop the best-predicted patches. No sum spans patches, so threads change no result."""
    add = graph.add
    inner_products = partial(add, "com.microsoft::FusedMatMul", transB=1)
    own = add("Gather", tokens, add("Unsqueeze", board.black, _SECOND))
    gaps = add("Sub", add("Gather", tokens, board.neighbours), own)
    gram = inner_products(gaps, gaps)  # (black, 4, 4)
    squares = add("MatMul", np.ones((1, 4), "f4"), add("Mul", gram, np.eye(4, dtype="f4")))
    # Inverse distance weighting, to the fourth power.
    nearness = add("Log", add("Add", squares, np.array(1e-12, "f4")))
    weights = add("Softmax", add("Mul", nearness, np.array(-2, "f4")))
    error = add("Reshape", inner_products(add("MatMul", weights, gram), weights), _LAST)

    count = add("Cast", add("Mul", board.patches, np.array([share], "f4")), to=ir.DataType.INT64)
    chosen = add("TopK", error, count, largest=0)
    merged = add("Gather", board.black, chosen)
    marked = add("ScatterElements", board.places, merged, add("Expand", _LAST, count))
    kept = add("Reshape", add("NonZero", add("Add", marked, np.array(1))), _LAST)
    order = add("ScatterElements", board.places, add("Concat", kept, merged, axis=0), board.places)
    return _Merge(
        whole=tokens,
        kept=add("Gather", tokens, kept),
        neighbours=add("Gather", order, add("Gather", board.neighbours, chosen)),
        weights=add("Gather", weights, chosen),
        order=order,
    )


def _unmerge(graph: GraphEditor, merge: _Merge, tokens: ir.Value) -> ir.Value:
    """Restore the merged patches: (1, kept, width) tokens become (tokens, width)."""
    add = graph.add
    change = add("Sub", add("Squeeze", tokens, _FIRST), merge.kept)
    blend = add("MatMul", merge.weights, add("Gather", change, merge.neighbours))
    changes = add("Concat", change, add("Squeeze", blend, _SECOND), axis=0)
    return add("Add", merge.whole, add("Gather", changes, merge.order))
