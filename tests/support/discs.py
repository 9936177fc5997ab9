"""Made-up micrographs: small bright discs on a grainy ground."""

import json

import numpy as np
from PIL import Image

from everseg_core.drawing.pictures import png
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo

WIDTH, HEIGHT, RADIUS = 256, 192, 6
_PITCH = 32


def field(seed, count, width=WIDTH, height=HEIGHT):
    """An RGB image, and each disc's number. No two touch."""
    rng, numbers = np.random.default_rng(seed), np.zeros((height, width), np.int32)
    y, x = np.mgrid[:_PITCH, :_PITCH] - _PITCH // 2
    columns = width // _PITCH
    for number, place in enumerate(rng.permutation(columns * (height // _PITCH))[:count], 1):
        top, left = _PITCH * np.array(divmod(place, columns))
        down, right = rng.integers(-6, 7, 2)
        numbers[top : top + _PITCH, left : left + _PITCH][
            np.hypot(y - down, x - right) <= RADIUS
        ] = number
    grey = np.where(numbers > 0, 170, 60) + rng.normal(0, 12, numbers.shape)
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8)).convert("RGB"), numbers


def photo_of(image):
    return Photo.from_bytes(png(image))


def write_coco(folder, fields):
    """From images, each with its discs' numbers, where -1 is void."""
    folder.mkdir(parents=True)
    images, shapes = [], []
    for index, (image, numbers) in enumerate(fields):
        image.save(folder / f"{index}.png")
        size = {"width": image.width, "height": image.height}
        images.append({"id": index, "file_name": f"{index}.png", **size})
        for number in np.unique(numbers[numbers != 0]).tolist():
            mask = Rle.encode(numbers == number)
            shape = {"id": len(shapes), "image_id": index, "category_id": 1 if number > 0 else 2}
            shapes.append(shape | {"segmentation": mask.model_dump(), "bbox": mask.bbox()})
    names = [{"id": 1, "name": "disc"}, {"id": 2, "name": "void"}]
    document = {"images": images, "annotations": shapes, "categories": names}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    return folder
