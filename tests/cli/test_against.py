"""`evaluate --against` follows a class by its id."""

import numpy as np
from PIL import Image

from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Instance
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Addition, Registry
from tests.support import CAT
from tests.support.classes import unrelated
from tests.support.processes import run


def test_a_class_that_was_renamed_and_spoilt_has_fallen(starter_registry, tmp_path):
    registry, image = Registry.open(starter_registry), Image.open(CAT)
    registry.set("cat", ClassSettings(name="moggy"))
    registry.register([Addition(unrelated("moggy", 0))], replace=True)
    (data := tmp_path / "data").mkdir()
    image.save(data / "cat.png")
    everywhere = Rle.encode(np.ones(image.size[::-1], bool))
    with writer(data / "labels.json", [Category(id=1, name="moggy")]) as write:
        write(Record("cat.png", Size(*image.size), [Instance("moggy", everywhere)]))
    result = run("evaluate", data, "--against", 1, "--max-drop", 2, "--registry", starter_registry)
    assert result.returncode == 1 and result.stderr.endswith("Fell by more than 2 points: moggy\n")
