"""One pixel class, really learned, but for a fraction of the usual steps."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import everseg
from everseg_cascade.classes.classfile import write_class
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from everseg_training.creation import create_registry
from everseg_training.learners import pixel
from tests.support.discs import field, write_coco


@pytest.fixture(scope="package")
def taught(tmp_path_factory, engine):
    """Six photos of five discs each, by plain `learn`, in a registry that has no refiner."""
    folder = tmp_path_factory.mktemp("discs")
    registry = create_registry(folder / "registry", refiner="none")
    dataset = write_coco(folder / "train", [field(seed, 5) for seed in range(6)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pixel, "steps_for", lambda _: 200)
        report = everseg.learn(dataset, registry=folder / "registry")
    release = registry.release()
    data = registry.blobs.path(release.find("disc").digest).read_bytes()
    card = member_of(data, 1, engine).file.card
    return SimpleNamespace(
        registry=folder / "registry", report=report, card=card, tensors=safetensors.numpy.load(data)
    )


@pytest.fixture(scope="package")
def variant(taught):
    """Its class file under another name, with other tensors, and perhaps with seeded tokens."""

    def variant(name="disc", tokens=None, card=(), **tensors):
        changed = {f"head.{key}": np.asarray(value, np.float32) for key, value in tensors.items()}
        if tokens is not None:
            weight = np.random.default_rng(tokens).normal(0, 0.02, (48, 768, 1, 1))
            changed["head.tokens.weight"] = weight.astype(np.float32)
            changed["head.tokens.bias"] = np.zeros(48, np.float32)
        card = taught.card.model_copy(update={"name": name, **dict(card)})
        return write_class(card, taught.tensors | changed)

    return variant


@pytest.fixture(scope="package")
def serve(engine):
    def serve(*files, on=engine):
        members = [member_of(data, number, engine) for number, data in enumerate(files, 1)]
        return cascade_of(members, on, arbiter_of(members, engine))

    return serve
