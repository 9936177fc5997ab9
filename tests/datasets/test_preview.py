import numpy as np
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


def test_names_in_any_script_have_glyphs(tmp_path):
    files, sheets = {"images/a.png": stripes(0), "masks/a.png": stripes(1)}, set()
    # A font that lacks them draws each pair alike, as two boxes.
    for index, name in enumerate(["裂缝", "균열", "🦀🦀", "🐙🐙"]):
        dataset = load(tmp_path / str(index), files | {"classes.txt": f"background\n{name}"})
        save_preview(dataset, dataset.classes, tmp_path / "sheet.png")
        sheets.add((tmp_path / "sheet.png").read_bytes())
    assert (len(sheets), Image.open(tmp_path / "sheet.png").width) == (4, 800)
