"""A class's cut comes from its held-out photos, where the shared one does not suit it."""

import pytest

import everseg
from everseg_registry.registry import Registry
from everseg_training import creation
from everseg_training.creation import create_registry
from tests.support.shapes import BALLS, batch, scene


@pytest.fixture
def balls(tmp_path):
    return batch(tmp_path / "balls", [*BALLS[:9], 1, 4], unlabelled=[1, 4])


def test_a_class_that_the_shared_cut_suits_keeps_it(balls, empty_registry):
    [report] = everseg.learn(balls, registry=empty_registry, quick=True).classes
    assert (report.min_confidence, report.quality.recall) == (None, 1)


def test_a_class_that_the_shared_confidence_underrates_is_still_found(balls, tmp_path, monkeypatch):
    shipped = creation.shipped_confidence()
    lowered = shipped.model_copy(update={"bias": shipped.bias - 5})
    monkeypatch.setattr(creation, "shipped_confidence", lambda: lowered)
    create_registry(folder := tmp_path / "registry", refiner="none")
    [report] = everseg.learn(balls, registry=folder, quick=True).classes
    assert Registry.open(folder).release().classes[0].min_confidence == report.min_confidence < 0.4
    model = everseg.open(folder)
    ball, crate = (model.tags(scene(index)[0], classes=["ball"]).tags[0] for index in (21, 22))
    assert ball.confidence < 0.5 and ball.present and not crate.present
