"""Made-up labelled pictures: striped balls and checked crates on blurred noise."""

import numpy as np
from PIL import Image

from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Instance
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record

WIDTH, HEIGHT = 240, 180
CLASSES = ("ball", "crate")
BALLS = [index for index in range(40) if index % 3 != 1]


def scene(index):
    """An RGB image and its label map. Scenes hold a ball, a crate, both, and so on in turn."""
    rng = np.random.default_rng(index)
    noise = Image.fromarray(rng.integers(60, 170, (5, 6, 3), dtype=np.uint8))
    pixels = np.array(noise.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    lefts = rng.permutation([60, 180])
    for label, left in zip([[1], [2], [1, 2]][index % 3], lefts, strict=False):
        dx, dy, radius = x - left, y - rng.integers(60, 120), rng.integers(36, 52)
        if label == 1:
            inside = np.hypot(dx, dy) < radius
            paint = np.where(((dx + dy) // 7 % 2)[..., None], (230, 20, 20), (255, 255, 255))
        else:
            inside = np.maximum(abs(dx), abs(dy)) < radius
            paint = np.where(((dx // 9 + dy // 9) % 2)[..., None], (250, 220, 0), (10, 10, 60))
        pixels[inside], labels[inside] = paint[inside], label
    return Image.fromarray(pixels), labels


def write_voc(root, erase=None):
    """Nine training scenes and three for validation. `erase` turns one label into background."""
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    colours = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
    rows = zip(("background", *CLASSES), colours, strict=True)
    (root / "labelmap.txt").write_text("".join(f"{n}:{r},{g},{b}::\n" for n, (r, g, b) in rows))
    for split, indices in {"train": range(9), "val": range(9, 12)}.items():
        (root / f"ImageSets/Segmentation/{split}.txt").write_text(
            "".join(f"{i}\n" for i in indices)
        )
        for index in indices:
            image, labels = scene(index)
            labels[labels == erase] = 0
            image.save(root / f"JPEGImages/{index}.jpg", quality=92)
            Image.fromarray(colours[labels]).save(root / f"SegmentationClass/{index}.png")
    return root


def batch(folder, indices, *, shuffled=False, name="ball", unlabelled=()):
    """With `shuffled`, each mask is that of the ball's mirror image."""
    folder.mkdir()
    with writer(folder / "labels.json", [Category(id=1, name=name)]) as write:
        for index in indices:
            image, labels = scene(index)
            image.save(folder / f"{index}.png")
            mask = (labels[:, ::-1] if shuffled else labels) == 1
            objects = [] if index in unlabelled else [Instance(name, Rle.encode(mask))]
            write(Record(f"{index}.png", Size(*image.size), objects))
    return folder
