"""KBK's forward pass in NumPy. Training has a torch copy, and a test checks that they agree."""

from dataclasses import dataclass

import numpy as np

from everseg_cascade.ops import sigmoid, softmax
from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_core.arrays import Floats

HEADS = 4

_BATCH = 64


@dataclass(frozen=True, eq=False)
class KbkOutput:
    probabilities: Floats
    """(images, classes)"""
    attention: Floats
    """(images, classes, tokens): each class's attention in the last block."""


class KbkNetwork:
    def __init__(self, file: KbkFile) -> None:
        self.card = file.card
        self._weights = {
            name: np.asarray(tensor, np.float32)
            for name, tensor in file.tensors.items()
            if not name.startswith("replay.")
        }

    def probabilities(self, tokens: Floats) -> Floats:
        """(images, classes), for any number of images."""
        batches = np.split(tokens, range(_BATCH, len(tokens), _BATCH))
        return np.concatenate([self.predict(batch).probabilities for batch in batches])

    def predict(self, tokens: Floats) -> KbkOutput:
        """Predict each class's probability, and its attention to each token.

        `tokens` is (images, tokens, width + middle width), from `pool_regions`.
        """
        classifiers = self._weights["classifiers"]
        width = classifiers.shape[1]
        deep, middle = np.split(tokens * width**0.5, [width], axis=-1)
        if self.card.blocks:
            image = deep + self._mlp("shallow", middle) + self._mlp("refine", deep)
            features, attention = self._purify(image)
        else:
            features = deep.mean(1, keepdims=True)
            attention = softmax(classifiers @ deep.swapaxes(1, 2))
        logits = (features * classifiers).sum(-1) + self._weights["biases"]
        return KbkOutput(sigmoid(logits), attention)

    def _purify(self, image: Floats) -> tuple[Floats, Floats]:
        """Run the attention blocks. Return each class's feature and its attention to each token."""
        classes = self._weights["embeddings"][None]
        for block in range(self.card.blocks - 1):
            image, classes = [self._attend(block, r, image, classes)[0] for r in (image, classes)]
        features, attention = self._attend(self.card.blocks - 1, classes, image, classes)
        return features, attention.mean(1)[..., : image.shape[1]]

    def _attend(
        self, block: int, queries: Floats, image: Floats, classes: Floats
    ) -> tuple[Floats, Floats]:
        """The updated `queries`, and their attention, (images, heads, queries, all rows)."""
        width = image.shape[-1]

        def heads(layer: str, rows: Floats) -> Floats:
            outputs = self._linear(f"blocks.{block}.{layer}", rows)
            split = outputs.reshape(*rows.shape[:2], HEADS, -1).swapaxes(1, 2)
            return np.broadcast_to(split, (len(image), *split.shape[1:]))

        key, value = (
            np.concatenate([heads(layer, image), heads(layer, classes)], 2)
            for layer in ("key", "value")
        )
        attention = softmax(heads("query", queries) @ key.swapaxes(2, 3) * (HEADS / width) ** 0.5)
        mixed = (attention @ value).swapaxes(1, 2).reshape(len(image), -1, width)
        return queries + self._linear(f"blocks.{block}.out", mixed), attention

    def _mlp(self, name: str, inputs: Floats) -> Floats:
        return self._linear(f"{name}.2", np.maximum(self._linear(f"{name}.0", inputs), 0))

    def _linear(self, name: str, inputs: Floats) -> Floats:
        # As one matrix product: NumPy would do a small one for each image.
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ self._weights[f"{name}.weight"].T
        return (outputs + self._weights[f"{name}.bias"]).reshape(*inputs.shape[:-1], -1)
