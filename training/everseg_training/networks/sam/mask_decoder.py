"""SAM 2's prompt encoder and mask decoder, for one prompt, rearranged to do less work.

A prompt has a dozen tokens and the image a thousand. So wherever the two attend to each other,
the image's projections are applied to the tokens instead, which gives the same products.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.networks.refiner import INPUT_SIZE, MASK_GRID
from everseg_training.networks.sam.image_encoder import linear_layer


class MaskDecoder(nn.Module):
    """The decoder, with each non-overlapping transposed convolution as a linear layer on a cell.

    Upscaled pixels stay grouped by cell, and only the four masks are put in row order.
    """

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.prompts, self.decoder = sam.prompt_encoder, sam.mask_decoder
        position = sam.get_image_wide_positional_embeddings()[0].flatten(1).T
        self.position: Tensor = nn.Buffer(position.contiguous())
        outputs = (self.decoder.obj_score_token, self.decoder.iou_token, self.decoder.mask_tokens)
        self.outputs: Tensor = nn.Buffer(torch.cat([token.weight.detach() for token in outputs]))
        self.first, self.second = (
            linear_layer(up.weight.permute(2, 3, 1, 0).flatten(0, 2), up.bias.repeat(4))
            for up in (self.decoder.upscale_conv1, self.decoder.upscale_conv2)
        )

    def forward(
        self,
        embedding: Tensor,
        fine: Tensor,
        finest: Tensor,
        points: Tensor,
        labels: Tensor,
        mask: Tensor,
        has_mask: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """`points` is (count, 2), in input pixels. Gives (4, *MASK_GRID) logits and (4,) IoUs."""
        prompts, decoder = self.prompts, self.decoder
        places = prompts.shared_embedding(((points + 0.5) / INPUT_SIZE.width)[None, None])[0, 0]
        sparse = [places + prompts.point_embed(labels), prompts.not_a_point_embed.weight]
        image = embedding + self._dense(mask, has_mask)
        tokens, image = self._transform(torch.cat([self.outputs, *sparse]), image)

        upscaled = (self.first(image) + fine).reshape(len(finest), -1)
        upscaled = functional.gelu(_normed(upscaled, decoder.upscale_layer_norm))
        upscaled = functional.gelu(self.second(upscaled) + finest).reshape(4 * len(finest), -1)
        heads = enumerate(decoder.output_hypernetworks_mlps, 2)
        weights = torch.cat([head(tokens[at : at + 1]) for at, head in heads])
        side = MASK_GRID[0] // 4
        masks = (weights @ upscaled.T).reshape(-1, side, side, 2, 2, 2, 2)
        masks = masks.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, *MASK_GRID)
        return masks, decoder.iou_prediction_head(tokens[1:2])[0]

    def _dense(self, mask: Tensor, has_mask: Tensor) -> Any:
        layers, side = self.prompts.mask_embed, MASK_GRID[0] // 4
        values = mask.reshape(side, 2, 2, side, 2, 2).permute(0, 3, 1, 4, 2, 5)
        for conv, norm in ((layers.conv1, layers.layer_norm1), (layers.conv2, layers.layer_norm2)):
            weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
            values = functional.linear(values.reshape(-1, weight.shape[1]), weight, conv.bias)
            values = functional.gelu(_normed(values, norm))
        bias = has_mask * layers.conv3.bias + (1 - has_mask) * self.prompts.no_mask_embed.weight[0]
        return functional.linear(values * has_mask, layers.conv3.weight.flatten(1), bias)

    def _transform(self, prompt: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """The two-way transformer."""
        transformer, tokens = self.decoder.transformer, prompt
        for index, layer in enumerate(transformer.layers):
            if index:
                tokens = tokens + _among_tokens(layer.self_attn, tokens + prompt, tokens)
            else:
                tokens = _among_tokens(layer.self_attn, tokens, tokens)
            tokens, keys = layer.layer_norm1(tokens), image + self.position
            seen = _from_image(layer.cross_attn_token_to_image, tokens + prompt, keys, image)
            tokens = layer.layer_norm2(tokens + seen)
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            told = _from_tokens(layer.cross_attn_image_to_token, keys, tokens + prompt, tokens)
            image = layer.layer_norm4(image + told)
        last = transformer.final_attn_token_to_image
        seen = _from_image(last, tokens + prompt, image + self.position, image)
        return transformer.layer_norm_final_attn(tokens + seen), image


def _normed(values: Tensor, norm: Any) -> Tensor:
    return functional.layer_norm(values, norm.weight.shape, norm.weight, norm.bias, norm.eps)


def _by_head(attention: Any, tokens: Tensor) -> Tensor:
    """(tokens, width) to (heads, tokens, head width)."""
    return tokens.reshape(-1, attention.num_attention_heads, attention.head_dim).transpose(0, 1)


def _weights(attention: Any, weight: Tensor) -> Tensor:
    """(heads, head width, width)"""
    return weight.reshape(attention.num_attention_heads, attention.head_dim, -1)


def _among_tokens(attention: Any, keys: Tensor, values: Tensor) -> Any:
    query, key = (
        _by_head(attention, layer(keys)) for layer in (attention.q_proj, attention.k_proj)
    )
    shares = (query @ key.mT * attention.scaling).softmax(-1)
    mixed = shares @ _by_head(attention, attention.v_proj(values))
    return attention.o_proj(mixed.transpose(0, 1).flatten(1))


def _from_image(attention: Any, tokens: Tensor, keys: Tensor, image: Tensor) -> Any:
    query = _by_head(attention, attention.q_proj(tokens)) * attention.scaling
    probes = (query @ _weights(attention, attention.k_proj.weight)).flatten(0, 1)
    pooled = (probes @ keys.T).softmax(-1) @ image
    pooled = pooled.reshape(attention.num_attention_heads, -1, image.shape[1])
    mixed = pooled @ _weights(attention, attention.v_proj.weight).mT
    return attention.o_proj(mixed.transpose(0, 1).flatten(1) + attention.v_proj.bias)


def _from_tokens(attention: Any, image: Tensor, keys: Tensor, tokens: Tensor) -> Any:
    key = _by_head(attention, attention.k_proj(keys)) * attention.scaling
    probes = (key @ _weights(attention, attention.q_proj.weight)).flatten(0, 1)
    offsets = key @ _weights(attention, attention.q_proj.bias)
    scores = (probes @ image.T).reshape(attention.num_attention_heads, -1, len(image)) + offsets
    # By hand, since ONNX Runtime would transpose for a softmax that is not over the last axis.
    shares = (scores - scores.amax(1, keepdim=True)).exp()
    shares = (shares / shares.sum(1, keepdim=True)).flatten(0, 1)
    values = _by_head(attention, attention.v_proj(tokens))
    values = (values @ _weights(attention, attention.o_proj.weight.T)).flatten(0, 1)
    return shares.T @ values + attention.o_proj.bias
