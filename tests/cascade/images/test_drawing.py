import numpy as np
import pytest
from PIL import Image

from everseg_cascade.images.drawing import overlay


@pytest.mark.parametrize("names", [("裂缝", "锈蚀"), ("é", "ñ"), ("ржа", "дом"), ("🦀", "🐟")])
def test_names_in_any_script_are_told_apart(names):
    image, mask = Image.new("RGB", (200, 100)), np.ones((100, 200), bool)
    first, second = (overlay(image, [(name, 1, mask)]).tobytes() for name in names)
    assert first != second
