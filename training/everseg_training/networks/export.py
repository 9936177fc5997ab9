"""Exporting a pretrained model to the ONNX graph that training and serving both run."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from timm.layers.attention import Attention
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.networks.backbone import BackboneFiles, NetworkSpec, feature_error, graph_part
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_cascade.networks.torch_runtime.network import Network, is_plain_vit
from everseg_cascade.networks.torch_runtime.runtime import load_network
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Size
from everseg_training.networks.merged_graph import write_merged_graph
from everseg_training.networks.onnx_export import fused_attention, write_graph
from everseg_training.networks.precisions import sample_picture, write_faster_graphs, write_probe
from everseg_training.networks.sources import Pretrained, load_pretrained

_MAX_EXPORT_ERROR = 0.01


def export_network(origin: str | BackboneFiles, folder: Path) -> NetworkSpec:
    """Write the backbone's graphs and its weights into `folder`, and describe it."""
    name = origin if isinstance(origin, str) else origin.network.name
    source = load_pretrained(origin) if isinstance(origin, str) else _stored(origin)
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
    save_file(tensors, folder / "weights")
    digest = hashlib.sha256(repr((list(config["mean"]), list(config["std"]))).encode())
    for key in sorted(tensors):
        digest.update(tensors[key].numpy().tobytes())

    geometry = Geometry(stride, None if is_flexible else Size(side, side))
    _write_checked_graph(name, network, geometry, folder / graph_part(Precision.FP32))
    write_probe(folder, geometry)
    return NetworkSpec(
        name=Path(name).resolve().name if Path(name).is_dir() else name,
        digest=digest.hexdigest(),
        architecture=source.architecture,
        options=source.options,
        mean=config["mean"],
        std=config["std"],
        stride=stride,
        fixed_size=geometry.fixed_size,
        width=patches.shape[-1],
        middle_width=middle.shape[-1],
        faster_graphs=write_faster_graphs(folder, geometry),
        has_probe=True,
        has_merged_graph=write_merged_graph(folder, geometry),
    )


def _stored(files: BackboneFiles) -> Pretrained:
    spec, model = files.network, load_network(files).model
    model.pretrained_cfg.update(mean=spec.mean, std=spec.std)
    if spec.fixed_size is not None:
        model.pretrained_cfg["input_size"] = (3, *spec.fixed_size)
    return Pretrained(model, spec.architecture, spec.options)


def _probe(network: Network, height: int, width: int) -> tuple[Tensor, ...]:
    with torch.no_grad():
        return tuple(network(torch.zeros(1, height, width, 3, dtype=torch.uint8)))


def _takes_any_size(network: Network, stride: int) -> bool:
    try:
        return _probe(network, 5 * stride, 7 * stride)[0].shape[1:3] == (5, 7)
    except (AssertionError, RuntimeError):
        return False


def _write_checked_graph(name: str, network: Network, geometry: Geometry, graph: Path) -> None:
    """Export, then check at another input size, to catch a size that was baked in."""
    picture = sample_picture("cat", geometry, patches=54)[None]
    with torch.no_grad():
        expected = network(torch.tensor(picture))[0][0].numpy()
    if is_plain_vit(network.model):
        _fuse_attention(network.model)
    try:
        _write_graph(network, geometry, graph)
        [features] = OnnxCpuRuntime(graph, Precision.FP32).run(picture)
        is_faithful = feature_error(features.patches, expected) <= _MAX_EXPORT_ERROR
    except OSError:
        raise
    except Exception as error:  # Neither library's errors share a base class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ParameterError(f"{name} cannot be exported to ONNX: {cause}") from error
    if not is_faithful:
        raise ParameterError(
            f"{name} cannot be exported to ONNX: its graph's features differ from torch's"
        )


def _write_graph(network: Network, geometry: Geometry, graph: Path) -> None:
    is_flexible = geometry.fixed_size is None
    width, height = geometry.fixed_size or Size(12 * geometry.stride, 10 * geometry.stride)
    pixels = {"pixels": torch.zeros(2, height, width, 3, dtype=torch.uint8)}
    outputs = ["patches", "middle", "summary"]
    write_graph(network, pixels, outputs, graph, {"pixels": 3 if is_flexible else 1})


def _fuse_attention(model: Any) -> None:
    for block in model.blocks:
        attention = block.attn
        idle = (nn.Identity, nn.Dropout)
        parts = {name for name, part in attention.named_children() if not isinstance(part, idle)}
        if type(attention) is Attention and parts == {"qkv", "proj"}:
            block.attn = _FusedAttention(attention)


class _FusedAttention(nn.Module):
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
        query, key, value = (functional.linear(tokens, weight, bias) for weight, bias in pairs)
        return self.proj(fused_attention(query, key, value, self.heads))
