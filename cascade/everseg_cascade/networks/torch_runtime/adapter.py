"""The backbone with an adapter on torch, for training it and for serving it on a GPU."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from timm.layers.attention import Attention
from timm.layers.mlp import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.networks.adapter import BLOCKS, EPSILON, PRODUCTS
from everseg_cascade.networks.torch_runtime.network import Network, Outputs, is_plain_vit


def takes_adapters(network: Network) -> bool:
    """Whether its blocks are those of the original ViT, with or without layer scale."""

    def parts(module: nn.Module) -> set[str]:
        idle = nn.Identity, nn.Dropout
        return {name for name, part in module.named_children() if not isinstance(part, idle)}

    return is_plain_vit(network.model) and all(
        (type(block), type(block.attn), type(block.mlp)) == (Block, Attention, Mlp)
        and (type(block.mlp.act).__name__, parts(block.attn), parts(block.mlp))
        == ("GELU", {"qkv", "proj"}, {"fc1", "act", "fc2"})
        and block.mlp.fc1.out_features == PRODUCTS["fc1"][1] * block.mlp.fc1.in_features
        for block in network.model.blocks
    )


def run_adapted(network: Network, pixels: Tensor, arrays: Mapping[str, Tensor]) -> Outputs:
    """`network(pixels)` with an adapter's `arrays`. Outputs keep the network's precision."""
    rows = {name: array.to(network.mean.dtype).unbind() for name, array in arrays.items()}
    blocks = [*network.model.blocks]
    for back in range(1, min(len(blocks), BLOCKS) + 1):
        own = {name: row[-back] for name, row in rows.items()}
        blocks[-back] = partial(_adapted_block, blocks[-back], own)
    return network.vit(network.normalised(pixels), blocks)


def _adapted_block(block: Any, weights: Mapping[str, Tensor], state: Tensor) -> Tensor:
    def branch(name: str, tokens: Tensor) -> Tensor:
        return tokens @ weights[f"{name}.down"] @ weights[f"{name}.up"]

    def normalised(tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], eps=EPSILON)

    attention, mlp = block.attn, block.mlp
    joined = attention.qkv(block.norm1(state)) + branch("qkv", normalised(state))
    by_head = joined.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(*by_head.unbind()).transpose(1, 2).flatten(2)
    state = state + block.ls1(attention.proj(mixed)) + branch("proj", mixed)
    hidden = mlp.act(mlp.fc1(block.norm2(state)) + branch("fc1", normalised(state)))
    result: Tensor = state + block.ls2(mlp.fc2(hidden)) + branch("fc2", hidden)
    return result
