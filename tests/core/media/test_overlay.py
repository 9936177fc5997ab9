import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from everseg_core.drawing.overlay import OverlayShape, overlay
from everseg_core.drawing.pictures import colour
from everseg_core.masks.crops import Crop, crops_of

GREY = Image.new("RGB", (800, 600), (128, 128, 128))


def changed(picture):
    return (np.asarray(picture) != 128).any(2)


@pytest.mark.parametrize("names", [("裂缝", "锈蚀"), ("é", "ñ"), ("ржа", "дом"), ("🦀", "🐟")])
def test_names_in_any_script_are_told_apart(names):
    image, crop = Image.new("RGB", (200, 100)), Crop(np.ones((100, 200), bool))
    first, second = (overlay(image, [OverlayShape(name, 1, crop)]).tobytes() for name in names)
    assert first != second


@pytest.mark.parametrize("classes", [1, 2])
def test_of_a_thousand_touching_objects_no_neighbours_look_alike_and_none_is_hidden(classes):
    seeds = np.random.default_rng(0).uniform((100, 0), (600, 800), (1000, 2))
    numbers = KDTree(seeds).query(np.dstack(np.mgrid[:600, :800]))[1] + 1
    numbers[:100] = 0  # room for the legend
    shapes = [
        OverlayShape(f"c{n % classes}", 1 + n % classes, c) for n, c in crops_of(numbers).items()
    ]
    picture = np.asarray(overlay(GREY, shapes, counted=True)).astype(int)
    for pixels, owners in (
        (picture[100:], numbers[100:]),
        (picture[100:].swapaxes(0, 1), numbers[100:].T),
    ):
        across = np.abs(pixels[1:] - pixels[:-1]).max(2)[owners[1:] != owners[:-1]]
        assert across.min() > 25
    for shape in shapes:  # an outline and a tint, and no lettering
        assert len(np.unique(picture[shape.crop.window][shape.crop.mask], axis=0)) <= 2


def test_the_legend_gives_the_count_and_keeps_off_the_objects():
    dots = [OverlayShape("cell", 1, Crop(np.ones((9, 9), bool), 10 + 20 * n, 5)) for n in range(3)]
    three, two = (overlay(GREY, some, counted=True) for some in (dots, dots[:2]))
    assert changed(three)[:40, :400].sum() == 3 * 81
    assert three.getpixel((10, 5)) == colour(1)
    cut_short = overlay(GREY, dots, counted=True, truncated=["cell"])
    assert len({one.crop((400, 0, 800, 40)).tobytes() for one in (three, two, cut_short)}) == 3


def test_a_large_mask_is_named_on_itself_and_a_thin_one_in_the_legend():
    for height, has_legend in ((300, False), (4, True)):
        shape = OverlayShape("crack", 1, Crop(np.ones((height, 600), bool), 100, 200))
        picture = overlay(GREY, [shape])
        assert changed(picture)[:100].any() == has_legend
        inks = np.unique(np.asarray(picture)[shape.crop.window].reshape(-1, 3), axis=0)
        assert (len(inks) == 2) == has_legend


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 3)])
def test_a_photo_too_small_for_words_still_shows_its_masks(size):
    shapes = [OverlayShape("W" * 200, 1, Crop(np.ones(size[::-1], bool)))] * 2
    assert changed(overlay(GREY.resize(size), shapes, counted=True)).all()
