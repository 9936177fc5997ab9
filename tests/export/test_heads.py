"""Exported adapters and anomaly heads answer as the server does."""

import numpy as np
import pytest

import everseg
from everseg_registry.registry import Addition, Registry
from tests.export.test_file import PHOTOS, answerer, assert_alike
from tests.support.classes import starter_path
from tests.support.parts import part
from tests.support.shapes import scene


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_beside_a_patch_head(empty_registry, adapted, inspected, precision):
    files = [starter_path("cat").read_bytes(), adapted.data, inspected.data]
    Registry.open(empty_registry).register([Addition(data) for data in files])
    model = everseg.open(empty_registry, precision=precision)
    answer, _ = answerer(model.export(format="onnx"))
    images = [PHOTOS["cat"], scene(12)[0], part(20, stain=24)[0], part(20)[0]]
    held = [assert_alike(answer, model, np.asarray(image)) for image in images]
    assert "ball" in held.pop(1) and held == [{"cat"}, {"flaw"}, set()]


def test_a_photo_of_another_kind_is_unchecked_and_not_a_good_part(empty_registry, inspected):
    files = [starter_path("cat").read_bytes(), inspected.data]
    Registry.open(empty_registry).register([Addition(data) for data in files])
    model = everseg.open(empty_registry)
    answer, _ = answerer(model.export(format="onnx"))
    good = np.asarray(part(20)[0])
    for image, expected in ((good, []), (PHOTOS["cat"], ["flaw"])):
        unchecked = [name for name, (_, _, skipped) in answer(image)[1].items() if skipped]
        assert unchecked == model.tags(image).unchecked == expected
    assert any(answer(0 * good)[1]["flaw"][1:]), "a covered lens is rejected, or unchecked"
    always, _ = answerer(model.export("flaw", format="onnx", without_router=True))
    assert always(PHOTOS["cat"])[1]["flaw"][1:] == (True, False)
