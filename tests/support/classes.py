"""Class files for tests, derived from the starter classes."""

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.heads.conv import CHANNELS, ConvHead
from everseg_training.starter import FOLDER


def starter_path(name):
    return FOLDER / "classes" / f"{name}.everseg"


def starter_parts(name):
    """A starter class's card and tensors."""
    with safe_open(starter_path(name), "numpy") as file:
        card = Card.model_validate_json(file.metadata()["everseg"])
    return card, safetensors.numpy.load_file(starter_path(name))


def renamed(original, name, **changes):
    card, tensors = starter_parts(original)
    return write_class(card.model_copy(update={"name": name, **changes}), tensors)


def unrelated(name, seed):
    """A well-formed class that is like no other: the cat with its feature axes shuffled."""
    card, tensors = starter_parts("cat")
    order = np.random.default_rng(seed).permutation(384)
    shuffled = {
        k: t[..., order] if t.shape[-1] == 384 and "scale" not in k else t
        for k, t in tensors.items()
    }
    return write_class(card.model_copy(update={"name": name}), shuffled)


def with_conv_head(file, name):
    """A ridge class, with a seeded network on top."""
    rng, inputs = np.random.default_rng(0), file.network.width + file.network.middle_width + 1
    shapes = [(inputs, CHANNELS), (3, 9 * CHANNELS, CHANNELS), (4, CHANNELS), (CHANNELS + 2,)]
    weights = [rng.normal(0, 0.05, shape).astype(np.float32) for shape in shapes]
    weights[-1][-2] = 1
    tensors = {
        **file.read("router."),
        **file.read("sketch."),
        **ConvHead(file.head(), *weights).tensors(),
    }
    return write_class(
        file.card.model_copy(update={"name": name, "format": 2, "head_kind": "conv"}), tensors
    )
