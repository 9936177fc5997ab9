"""Exporting a pretrained model to the ONNX graph that training and serving both run."""

import hashlib
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from timm.models.vision_transformer import Attention, VisionTransformer
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

from everseg_cascade.backbone import NetworkSpec
from everseg_cascade.errors import ParameterError
from everseg_cascade.images import Size
from everseg_cascade.torch_runtime.network import Network
from everseg_training.backbones.sources import load_pretrained


def export_network(name: str, graph: Path, weights: Path) -> NetworkSpec:
    """Write the backbone's graph and its weights, and describe it."""
    source = load_pretrained(name)
    config = source.model.pretrained_cfg
    network = Network(source.model, config["mean"], config["std"]).eval()
    side = config["input_size"][-1]
    try:
        patches, middle, _ = _probe(network, side, side)
    except (AttributeError, AssertionError, RuntimeError, ValueError) as error:
        raise ParameterError(f"{name} gives no grid of patch features: {error}") from error
    stride = round(side / patches.shape[1])
    is_flexible = _takes_any_size(network, stride)

    tensors = {key: value.contiguous() for key, value in source.model.state_dict().items()}
    save_file(tensors, weights)
    digest = hashlib.sha256(repr((list(config["mean"]), list(config["std"]))).encode())
    for key in sorted(tensors):
        digest.update(tensors[key].numpy().tobytes())

    if type(source.model) is VisionTransformer:
        _fuse_attention(source.model)
    height, width = (10 * stride, 12 * stride) if is_flexible else (side, side)
    _write_graph(network, graph, height, width, is_flexible=is_flexible)
    return NetworkSpec(
        name=Path(name).resolve().name if Path(name).is_dir() else name,
        digest=digest.hexdigest(),
        architecture=source.architecture,
        options=source.options,
        mean=config["mean"],
        std=config["std"],
        stride=stride,
        fixed_size=None if is_flexible else Size(side, side),
        width=patches.shape[-1],
        middle_width=middle.shape[-1],
    )


def _probe(network: Network, height: int, width: int) -> tuple[Tensor, ...]:
    with torch.no_grad():
        return tuple(network(torch.zeros(1, height, width, 3, dtype=torch.uint8)))


def _takes_any_size(network: Network, stride: int) -> bool:
    try:
        return _probe(network, 5 * stride, 7 * stride)[0].shape[1:3] == (5, 7)
    except (AssertionError, RuntimeError):
        return False


def _write_graph(network: Network, graph: Path, height: int, width: int, is_flexible: bool) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(2, height, width, 3, dtype=torch.uint8),),
            dynamic_shapes=(dict.fromkeys(range(3 if is_flexible else 1), Dim.DYNAMIC),),
            input_names=["pixels"],
            output_names=["patches", "middle", "summary"],
            opset_version=20,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
    program.save(graph, external_data=False)


def _fuse_attention(model: Any) -> None:
    for block in model.blocks:
        attention = block.attn
        extras = (attention.q_norm, attention.k_norm, attention.norm)
        if type(attention) is Attention and all(type(e) is nn.Identity for e in extras):
            block.attn = _FusedAttention(attention)


class _FusedAttention(nn.Module):
    """Exports as ONNX Runtime's own attention kernel, which never holds the full score matrix."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        qkv = attention.qkv
        bias = torch.zeros(qkv.out_features) if qkv.bias is None else qkv.bias
        self.weights = nn.ParameterList(part.clone() for part in qkv.weight.detach().chunk(3))
        self.biases = nn.ParameterList(part.clone() for part in bias.detach().chunk(3))
        self.heads = attention.num_heads
        self.proj = attention.proj

    def forward(self, tokens: Tensor, **_: object) -> Any:
        pairs = zip(self.weights, self.biases, strict=True)
        mixed = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            [functional.linear(tokens, weight, bias) for weight, bias in pairs],
            {"num_heads": self.heads},
            dtype=tokens.dtype,
            shape=tokens.shape,
            version=1,
        )
        return self.proj(mixed)
