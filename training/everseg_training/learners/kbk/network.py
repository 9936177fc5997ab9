"""HFP, hierarchical feature purification, with one step's new classes beside the frozen old."""

import torch
from torch import Tensor, nn

from everseg_cascade.taggers.kbk.network import HEADS
from everseg_cascade.tensors import Tensors

ROWS = ("embeddings", "classifiers", "biases")
"""The tensors that have a row a class."""

_HIDDEN = 32
QUERY_GAIN = 30.0
"""Lets embeddings stay small, so that a new class barely disturbs what old ones attend to."""


class Block(nn.Module):
    """Self-attention over the image's tokens and the classes' together."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, image: Tensor, classes: Tensor) -> Tensor:
        """The updated `queries`, which are either the image's tokens or the classes'.

        Each is (images, rows, width), or (1, rows, width) while it is the same for all images.
        """

        def heads(layer: nn.Module, rows: Tensor) -> Tensor:
            outputs: Tensor = layer(rows).unflatten(-1, (HEADS, -1))
            return outputs.transpose(1, 2).expand(len(image), -1, -1, -1)

        key, value = (
            torch.cat([heads(layer, image), heads(layer, classes)], 2)
            for layer in (self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(heads(self.query, queries), key, value)
        outputs: Tensor = queries + self.out(mixed.transpose(1, 2).flatten(2))
        return outputs


class Shared(nn.Module):
    """The layers that all classes share and every step trains. They are why KBK can forget."""

    def __init__(self, width: int, middle_width: int, blocks: int) -> None:
        super().__init__()
        self.width = width
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        if blocks:
            self.shallow = _mlp(middle_width, width)
            self.refine = _mlp(width, width)
        self._pass_through()

    @torch.no_grad()
    def _pass_through(self) -> None:
        """Start as attention pooling of the backbone's own features, in the last block."""
        for name, parameter in self.named_parameters():
            if name.endswith(("bias", ".2.weight", "out.weight")):
                parameter.zero_()
            elif name.endswith(("key.weight", "value.weight")):
                nn.init.eye_(parameter)
            elif name.endswith("query.weight"):
                nn.init.eye_(parameter).mul_(QUERY_GAIN)
        for block in self.blocks[-1:]:
            nn.init.eye_(block.get_parameter("out.weight"))

    def forward(self, tokens: Tensor, embeddings: Tensor) -> Tensor:
        """(images, classes, width): each class's own feature."""
        scaled: Tensor = tokens * self.width**0.5
        deep, middle = scaled.tensor_split([self.width], dim=-1)
        if not self.blocks:
            return deep.mean(1, keepdim=True).expand(-1, len(embeddings), -1)
        image, classes = deep + self.shallow(middle) + self.refine(deep), embeddings[None]
        *earlier, last = self.blocks
        for block in earlier:
            image, classes = block(image, image, classes), block(classes, image, classes)
        features: Tensor = last(classes, image, classes)
        return features


class TrainableTagger(nn.Module):
    """KBK in training. Old rows are separate tensors, since weight decay would move masked ones."""

    def __init__(self, shared: Shared, old: Tensors, count: int) -> None:
        """`old` has the ROWS of the known classes, or nothing; `count` classes are new."""
        super().__init__()
        width = shared.width
        fresh = (torch.zeros(count, width), torch.zeros(count, width), torch.zeros(count))
        self.shared = shared
        self.new = nn.ParameterDict(dict(zip(ROWS, fresh, strict=True)))
        self.old = nn.ParameterDict(
            {name: torch.tensor(old[name]) if old else self.new[name].data[:0] for name in ROWS}
        ).requires_grad_(not shared.blocks)
        self.unknown = nn.Parameter(torch.zeros(width))
        """Scores the synthesised unknown. It is not kept."""

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (images, classes), and the features that they were read from."""
        embeddings, classifiers, biases = map(self._rows, ROWS)
        features = self.shared(tokens, embeddings)
        return (features * classifiers).sum(-1) + biases, features

    def tensors(self) -> Tensors:
        state = {**self.shared.state_dict(), **{name: self._rows(name) for name in ROWS}}
        return {name: tensor.detach().numpy() for name, tensor in state.items()}

    def _rows(self, name: str) -> Tensor:
        return torch.cat([self.old[name], self.new[name]])


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))
