"""Small datasets, written from a mapping of paths to contents."""

import io
import json

import numpy as np
from PIL import ExifTags, Image

from everseg_datasets import open_dataset

WIDTH, HEIGHT = 40, 30


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def photo(orientation=1, size=(WIDTH, HEIGHT)):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return encoded(Image.fromarray(pixels), "JPEG", exif=exif)


PHOTO = photo()


def stripes(*values, dtype=np.uint8):
    """A mask with three rows (120 pixels) of each value from the top, and zero below them."""
    mask = np.zeros((HEIGHT, WIDTH, *np.shape(values[0])), dtype)
    for position, value in enumerate(values):
        mask[3 * position : 3 * position + 3] = value
    return mask


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(
        [channel for colour in colours for channel in colour] + [9] * (768 - 3 * len(colours))
    )
    return encoded(image)


def box(left, top, right, bottom):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top:bottom, left:right] = True
    return mask


def to_bytes(content):
    if isinstance(content, np.ndarray):
        return encoded(Image.fromarray(content))
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(to_bytes(content))
    return root


def load(root, files=None, **options):
    with open_dataset(write(root, files or {}), **options) as dataset:
        return dataset


def tags(dataset):
    return {sample.image.stem: set(sample.present) for sample in dataset.samples}


def warned(dataset, *words):
    return any(all(word in warning for word in words) for warning in dataset.warnings)
