"""Fixtures: a class with an adapter, trained for a few steps, and one with an anomaly head."""

from types import SimpleNamespace

import pytest
import safetensors.numpy

import everseg
from everseg_cascade.classes.classfile import write_class
from everseg_training.cascades import member_of
from everseg_training.creation import create_registry
from tests.support.parts import write_parts
from tests.support.shapes import batch


def learned_once(once, engine, name, learn):
    """`variant` gives its class file under another name, or with other tensors."""

    def fill(folder):
        create_registry(folder / "registry", refiner="none")
        (folder / "report.json").write_text(learn(folder).model_dump_json())

    folder = once(name, fill)
    data = everseg.open(folder / "registry").export(name)
    card, tensors = member_of(data, 1, engine).file.card, safetensors.numpy.load(data)
    [report] = everseg.Learning.model_validate_json((folder / "report.json").read_text()).classes

    def variant(name=name, changed=(), **fields):
        return write_class(
            card.model_copy(update={"name": name, **fields}), tensors | dict(changed)
        )

    return SimpleNamespace(
        registry=folder / "registry",
        report=report,
        data=data,
        card=card,
        tensors=tensors,
        variant=variant,
    )


@pytest.fixture(scope="session")
def adapted(once, engine):
    """The class "ball", from seven scenes with a ball and two without."""

    def learn(folder):
        scenes = batch(folder / "scenes", [0, 1, 2, 3, 4, 5, 6, 8, 9], unlabelled=[1, 4])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("everseg_training.learners.adapter.steps_for", lambda _: 30)
            return everseg.learn(scenes, registry=folder / "registry", head="adapter", add=True)

    return learned_once(once, engine, "ball", learn)


@pytest.fixture(scope="session")
def inspected(once, engine):
    """The class "flaw", from ten good parts."""

    def learn(folder):
        good = write_parts(folder / "good", range(10))
        return everseg.learn(classes=["flaw"], good=good, registry=folder / "registry", add=True)

    return learned_once(once, engine, "flaw", learn)
