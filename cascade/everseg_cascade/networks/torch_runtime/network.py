"""A timm model as the cascade's backbone: bytes in; patches, middle patches and a summary out.

This is what gets exported to ONNX, so both runtimes compute the same function.
"""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

Outputs = tuple[Tensor, Tensor, Tensor]


def create_model(architecture: str, options: dict[str, Any], *, pretrained: bool = False) -> Any:
    return timm.create_model(architecture, pretrained=pretrained, num_classes=0, **options).eval()


def is_plain_vit(model: Any) -> bool:
    """Whether the model is a ViT with a learned position table, resizable to any grid."""
    return (
        type(model) is VisionTransformer
        and type(model.patch_embed) is PatchEmbed
        and model.pos_embed is not None
    )


class Network(nn.Module):
    def __init__(self, model: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        self.mean = nn.Buffer(255 * torch.tensor(mean))
        self.scale = nn.Buffer(1 / (255 * torch.tensor(std)))

    def forward(self, pixels: Tensor) -> Outputs:
        """uint8 (B, H, W, 3) to float16 patches and middle, (B, rows, columns, D), and (B, D)."""
        images = self.normalised(pixels)
        patches, middle, summary = (self.vit if is_plain_vit(self.model) else self._stages)(images)
        return patches.half(), middle.half(), summary.half()

    def normalised(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3), from 0 to 255, to the model's (B, 3, H, W)."""
        return ((pixels.to(self.mean.dtype) - self.mean) * self.scale).permute(0, 3, 1, 2)

    def vit(self, images: Tensor, blocks: Sequence[Any] = ()) -> Outputs:
        """Run a plain ViT. `blocks` replace the model's own, if given."""
        model = self.model
        grid = model.patch_embed.proj(images).permute(0, 2, 3, 1)
        batch, rows, columns, width = grid.shape
        tokens = model.patch_embed.norm(grid) + self.positions(rows, columns)
        tokens = tokens.reshape(batch, rows * columns, width)
        patches, middle, summary = self.transform(tokens, blocks=blocks)
        shape = batch, rows, columns, width
        return patches.reshape(shape), middle.reshape(shape), summary

    def transform(
        self, tokens: Tensor, mask: Tensor | None = None, blocks: Sequence[Any] = ()
    ) -> Outputs:
        """A plain ViT's blocks, on (B, patches, D). `mask` is added to the attention's logits."""
        model, count = self.model, self.model.num_prefix_tokens
        if count:
            prefix = torch.cat([t for t in (model.cls_token, model.reg_token) if t is not None], 1)
            if not model.no_embed_class:
                prefix = prefix + model.pos_embed[:, :count]
            tokens = torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], 1)

        def through(blocks: Any, state: Tensor) -> Tensor:
            for block in blocks:
                state = block(state) if mask is None else block(state, attn_mask=mask)
            return state

        blocks = blocks or model.blocks
        split = 2 * len(blocks) // 3
        middle = through(blocks[:split], model.norm_pre(tokens))
        last = model.norm(through(blocks[split:], middle))
        summary = last[:, 0] if model.cls_token is not None else last[:, count:].mean(1)
        return last[:, count:], model.norm(middle[:, count:]), summary

    def positions(self, rows: int, columns: int) -> Tensor:
        """Bicubic position embeddings, as two matrix products: far cheaper than a 2-D resize."""
        native_rows, native_columns = self.model.patch_embed.grid_size
        table: Tensor = self.model.pos_embed[0, -native_rows * native_columns :]
        down = _bicubic_weights(native_rows, rows, table) @ table.reshape(native_rows, -1)
        across = _bicubic_weights(native_columns, columns, table)
        return across @ down.reshape(rows, native_columns, -1)

    def _stages(self, images: Tensor) -> Outputs:
        middle, last = self.model.forward_intermediates(images, indices=2, intermediates_only=True)
        middle = functional.interpolate(middle, size=last.shape[-2:], mode="bilinear")
        patches, middle = (
            functional.layer_norm(stage.permute(0, 2, 3, 1), stage.shape[1:2])
            for stage in (last, middle)
        )
        return patches, middle, patches.mean((1, 2))


def _bicubic_weights(source: int, target: int, like: Tensor) -> Tensor:
    identity = torch.eye(source, device=like.device)[None, None]
    weights: Tensor = functional.interpolate(identity, size=(target, source), mode="bicubic")
    return weights[0, 0].to(like.dtype)
