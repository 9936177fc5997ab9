import numpy as np
import pytest
from PIL import Image

from everseg_datasets.preview import save_preview
from tests.datasets.building import load, stripes


def test_only_the_chosen_classes_are_painted(tmp_path):
    files = {"images/a.png": stripes(0), "masks/a.png": stripes(1, 1, 1, 2)}
    dataset = load(tmp_path, files | {"classes.txt": "background\n$cat\\$\ndog"})

    def coloured_pixels(name):
        save_preview(dataset, [name], tmp_path / "sheet.png")
        return (np.ptp(np.asarray(Image.open(tmp_path / "sheet.png"))[..., :3], axis=2) > 40).sum()

    assert 2.5 < coloured_pixels("$cat\\$") / coloured_pixels("dog") < 3.5


@pytest.mark.filterwarnings("error:Glyph")
def test_names_in_any_script_have_glyphs(tmp_path):
    files = {"images/a.png": stripes(0), "masks/a.png": stripes(1, 2)}
    dataset = load(tmp_path, files | {"classes.txt": "background\n裂缝\n균열 🦀"})
    save_preview(dataset, dataset.classes, tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").width == 800
