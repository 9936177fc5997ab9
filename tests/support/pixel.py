"""Fixtures: one pixel class, really learned, but for a fraction of the usual steps."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import everseg
from everseg_cascade.classes.classfile import write_class
from everseg_registry.registry import Registry
from everseg_training.cascades import member_of
from everseg_training.creation import create_registry
from tests.support.discs import field, write_coco


@pytest.fixture(scope="session")
def discs(once, engine):
    """Six photos of five discs each, by plain `learn`, in a registry that has no refiner."""

    def learn(folder):
        create_registry(folder / "registry", refiner="none")
        dataset = write_coco(folder / "train", [field(seed, 5) for seed in range(6)])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("everseg_training.learners.pixel.steps_for", lambda _: 200)
            report = everseg.learn(dataset, registry=folder / "registry")
        (folder / "report.json").write_text(report.model_dump_json())

    folder = once("discs", learn)
    registry = Registry.open(folder / "registry")
    data = registry.blobs.path(registry.release().find("disc").digest).read_bytes()
    return SimpleNamespace(
        registry=folder / "registry",
        report=everseg.Learning.model_validate_json((folder / "report.json").read_text()),
        card=member_of(data, 1, engine).file.card,
        tensors=safetensors.numpy.load(data),
    )


@pytest.fixture(scope="session")
def variant(discs):
    """Its class file under another name, with other tensors, and perhaps with seeded tokens."""

    def variant(name="disc", tokens=None, card=(), **tensors):
        changed = {f"head.{key}": np.asarray(value, np.float32) for key, value in tensors.items()}
        if tokens is not None:
            weight = np.random.default_rng(tokens).normal(0, 0.02, (48, 768, 1, 1))
            changed["head.tokens.weight"] = weight.astype(np.float32)
            changed["head.tokens.bias"] = np.zeros(48, np.float32)
        card = discs.card.model_copy(update={"name": name, **dict(card)})
        return write_class(card, discs.tensors | changed)

    return variant
