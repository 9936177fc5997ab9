"""From a torch module to an ONNX file."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim


def write_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    graph: Path,
    free_axes: Mapping[str, int],
) -> None:
    """Export `module` to ONNX. `free_axes` is each input's number of dynamic leading axes."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    shapes = [dict.fromkeys(range(free_axes.get(name, 0)), Dim.DYNAMIC) for name in inputs]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            dynamic_shapes=tuple(shapes),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=20,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
    program.save(graph, external_data=False)


def fused_attention(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Exports as ONNX Runtime's own kernel, which never holds the full score matrix.

    Each is (batch, tokens, width). Outside an export it computes nothing.
    """
    return torch.onnx.ops.symbolic(
        "com.microsoft::MultiHeadAttention",
        [query, key, value],
        {"num_heads": heads},
        dtype=query.dtype,
        shape=query.shape,
        version=1,
    )
