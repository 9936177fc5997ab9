"""Masks as pictures: overlays for people, label maps for programs."""

import colorsys
import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from everseg_cascade.arrays import Bools
from everseg_cascade.images.lettering import font_for, printable
from everseg_cascade.images.photo import Photo, Size
from everseg_cascade.masks.crops import Crop

_SHADES = ((0.75, 1), (0.38, 1), (1, 0.72))
"""Saturation and value."""
LAST_PALETTE_ID = 254
"""255 means void to most tools."""


def colour(class_id: int) -> tuple[int, int, int]:
    """Of all steps round the hue circle, this keeps the first 24 ids furthest apart in CIELAB."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.292 % 1, *_SHADES[class_id % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def overlay(image: Image.Image, masks: Iterable[tuple[str, int, Bools]]) -> Image.Image:
    """Tint, outline and name each (label, id, mask), in order, on a copy of an RGB image."""
    canvas = image.copy()
    line = max(round(max(image.size) / 400), 1)
    captions = []
    for label, class_id, mask in masks:
        if not mask.any():
            continue
        inner = mask.copy()
        inner[line:] &= mask[:-line]
        inner[:-line] &= mask[line:]
        inner[:, line:] &= mask[:, :-line]
        inner[:, :-line] &= mask[:, line:]
        alpha = mask * np.uint8(255) - inner * np.uint8(150)
        canvas.paste(colour(class_id), mask=Image.fromarray(alpha))
        x = int(mask.sum(0).argmax())
        rows = np.flatnonzero(mask[:, x])
        captions.append((label, class_id, x, int(rows[len(rows) // 2])))
    draw = ImageDraw.Draw(canvas)
    for name, class_id, x, y in captions:
        label = printable(name)
        font = font_for(label, max(max(image.size) // 36, 10))
        half = draw.textlength(label, font) / 2 + 3 * line
        centre = (max(min(x, image.width - half), half), y)
        left, top, right, bottom = draw.textbbox(centre, label, font, anchor="mm")
        box = (left - 3 * line, top - 3 * line, right + 3 * line, bottom + 3 * line)
        draw.rounded_rectangle(box, 3 * line, colour(class_id))
        draw.text(centre, label, "black", font, anchor="mm")
    return canvas


def cutout(image: Image.Image, crops: Iterable[Crop]) -> Image.Image:
    """A copy of an RGB image, transparent outside the masks."""
    kept = np.zeros(image.size[::-1], bool)
    for crop in crops:
        kept[crop.window] |= crop.mask
    canvas = Image.new("RGBA", image.size)
    canvas.paste(image, mask=Image.fromarray(kept))
    return canvas


def label_image(labels: NDArray[np.uint16], highest_id: int) -> Image.Image:
    """A palette image, or 16-bit grey where a layer's ids do not fit a palette."""
    if highest_id > LAST_PALETTE_ID:
        return Image.fromarray(labels)
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette([0, 0, 0, *(part for index in range(1, 256) for part in colour(index))])
    return image


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def thumbnail(photo: Photo, max_side: int) -> bytes:
    """An upright JPEG, which every browser shows as the networks see the photo."""
    scale = min(max_side / max(photo.size), 1)
    size = Size(*(max(round(side * scale), 1) for side in photo.size))
    buffer = io.BytesIO()
    photo.decode(size).resize(size, reducing_gap=3).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
