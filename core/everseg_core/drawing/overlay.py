"""Masks drawn over a photo, for people: readable with one object or thousands."""

import colorsys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from everseg_core.arrays import Bytes
from everseg_core.drawing.lettering import font_for, printable
from everseg_core.drawing.pictures import colour
from everseg_core.masks.crops import Crop

Colour = tuple[int, int, int]

_SHADES = 9
_TINT = 105
_SMALL_TINT = 60
_MAX_CAPTION_SHARE = 0.1
"""The largest share of a mask that its caption may hide. Smaller masks go in the legend."""
_MAX_LEGEND_SHARE = 0.25
"""The largest share of the photo that the legend may cover."""
_MAX_NAME = 32
_NEAR_LINE_WIDTHS = 24
"""Objects within this many line widths should get different shades."""


class OverlayShape(NamedTuple):
    label: str
    class_id: int
    crop: Crop
    track: int | None = None
    """The track id. It fixes the shape's colour across frames, and is shown in the caption."""


def overlay(
    image: Image.Image,
    shapes: Sequence[OverlayShape],
    *,
    counted: bool = False,
    truncated: Collection[str] = (),
) -> Image.Image:
    """Tint, outline and label each shape on a copy of an RGB image.

    With `counted`, the legend shows how many shapes each class has.
    """
    canvas, line = image.copy(), max(round(max(image.size) / 400), 1)
    shapes = sorted((one for one in shapes if one.crop.area), key=lambda one: -one.crop.area)
    counts = Counter((shape.label, shape.class_id) for shape in shapes)
    palettes = {key: _palette(key[1], is_alone=len(counts) == 1) for key in counts}
    painted = np.zeros(image.size[::-1], np.uint8)
    colours, turns = [], Counter[int]()
    for shape in shapes:
        turn = turns[shape.class_id] if shape.track is None else shape.track
        shade = _shade(shape.crop, painted, turn, line) if shape.track is None else turn % _SHADES
        turns[shape.class_id] += 1
        painted[shape.crop.window][shape.crop.mask] = shade + 1
        colours.append(palettes[shape.label, shape.class_id][shade])
        _paint(canvas, shape.crop, colours[-1], line)

    pen = _Pen(canvas, max(max(image.size) // 36, 10))
    named = [pen.caption(shape, ink) for shape, ink in zip(shapes, colours, strict=True)]
    if any(shape.track is not None for shape in shapes):  # Tracking draws its own totals.
        for shape, ink, is_named in zip(shapes, colours, named, strict=True):
            if not is_named:
                pen.number(shape, ink)
    elif shapes and (counted or not all(named)):
        rows = []
        for (label, class_id), count in counts.most_common():
            figure = f": {count:,}{' (limit met)' * (label in truncated)}" if counted else ""
            rows.append((_short(label) + figure, palettes[label, class_id][: min(count, 3)]))
        _Pen(canvas, max(max(image.size) // 48, 10)).legend(rows, painted)
    return canvas


def _palette(class_id: int, *, is_alone: bool) -> list[Colour]:
    """A class's shades, its own colour first. Unless it is alone, they stay near its hue."""
    hue, _, _ = colorsys.rgb_to_hsv(*(part / 255 for part in colour(class_id)))
    if is_alone:
        others = [(hue + 4 * step / _SHADES, 1 - 0.3 * (step % 2), 1) for step in range(1, _SHADES)]
    else:
        tones = ((1, 0.55), (0.2, 1), (1, 1), (0.55, 0.8))
        others = [(hue + 0.05 * (-1) ** (i + i // 4), *tones[i % 4]) for i in range(_SHADES - 1)]
    shades = (colorsys.hsv_to_rgb(hue % 1, *tone) for hue, *tone in others)
    return [colour(class_id), *((int(255 * r), int(255 * g), int(255 * b)) for r, g, b in shades)]


def _shade(crop: Crop, painted: Bytes, turn: int, line: int) -> int:
    """Pick the shade that touching objects use least, then nearby ones. `turn` breaks ties."""
    if not turn:
        return 0
    rows, columns = crop.window

    def around(by: int) -> Bytes:
        top, left = max(rows.start - by, 0), max(columns.start - by, 0)
        return painted[top : rows.stop + by, left : columns.stop + by]

    close, near = around(2), around(min(_NEAR_LINE_WIDTHS * line, max(crop.mask.shape)))
    rim = cv2.dilate(crop.padded(2), np.ones((5, 5), np.uint8))
    rim = rim[max(2 - crop.top, 0) :, max(2 - crop.left, 0) :][: len(close), : close.shape[1]]
    uses = [
        np.bincount(shades.ravel(), minlength=_SHADES + 1)[1:].tolist()
        for shades in (close[rim > 0], near[::2, ::2])
    ]
    return min(range(_SHADES), key=lambda s: (uses[0][s], uses[1][s], (s - turn) % _SHADES))


def _paint(canvas: Image.Image, crop: Crop, ink: Colour, line: int) -> None:
    """A small or thin shape gets a finer line and a lighter tint, so that it still shows."""
    girth = crop.area // max(crop.mask.shape)
    width, tint = min(line, max(girth // 10, 1)), _TINT if girth > 24 * line else _SMALL_TINT
    mask, cross = crop.padded(), cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * width + 1,) * 2)
    alpha = mask * np.uint8(255) - np.asarray(cv2.erode(mask, cross), np.uint8) * (255 - tint)
    canvas.paste(ink, (crop.left - 1, crop.top - 1), Image.fromarray(alpha))


def _short(label: str) -> str:
    return label if len(label) <= _MAX_NAME else f"{label[: _MAX_NAME - 3]}..."


class _Pen:
    """Draws text on a picture in one font size."""

    def __init__(self, canvas: Image.Image, size: int) -> None:
        self._draw, self._size, self._gap = ImageDraw.Draw(canvas, "RGBA"), size, max(size // 4, 2)
        self._bounds = canvas.size

    def caption(self, shape: OverlayShape, ink: Colour) -> bool:
        """Label a shape at its thickest point, if the label fits. Return whether it did."""
        crop, height = shape.crop, self._size + 2 * self._gap
        if height**2 > _MAX_CAPTION_SHARE * crop.area:
            return False
        text = _short(shape.label) + ("" if shape.track is None else f" {shape.track}")
        width = self._width(text) + 2 * self._gap
        step = max(self._size // 4, 1)
        sampled = Crop(crop.mask[::step, ::step]).padded()
        _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(sampled, cv2.DIST_L2, 3))
        if width * height > _MAX_CAPTION_SHARE * crop.area or depth * step < height:
            return False
        self._tag(text, crop.left + (x - 1) * step, crop.top + (y - 1) * step - height / 2, ink)
        return True

    def number(self, shape: OverlayShape, ink: Colour) -> None:
        """Write the shape's track id just above it."""
        crop = shape.crop
        top = max(crop.top - self._size - 2 * self._gap, 0)
        self._tag(str(shape.track), crop.left + crop.mask.shape[1] / 2, top, ink)

    def _tag(self, text: str, middle: float, top: float, ink: Colour) -> None:
        width, height = self._width(text) + 2 * self._gap, self._size + 2 * self._gap
        left = max(min(middle - width / 2, self._bounds[0] - width), 0)
        self._draw.rounded_rectangle((left, top, left + width, top + height), self._gap, ink)
        is_dark = np.dot(ink, (0.3, 0.59, 0.11)) < 110
        self._write(text, left + self._gap, top + height / 2, "white" if is_dark else "black")

    def legend(self, rows: list[tuple[str, list[Colour]]], painted: Bytes) -> None:
        """Draw the legend in the corner that hides the fewest masks, if there is room."""
        size, gap, (across, down) = self._size, self._gap, self._bounds
        if len(rows) > (most := max(down // 2 // (size + gap), 2)):
            rows = [*rows[: most - 1], (f"and {len(rows) - most + 1} more", [])]
        width = round(max(self._width(text) for text, _ in rows)) + size + 4 * gap
        height = len(rows) * (size + gap) + 2 * gap
        if width * height > _MAX_LEGEND_SHARE * across * down or height > down:
            return
        corners = [(x, y) for y in (0, down - height) for x in (0, max(across - width, 0))]
        left, top = min(
            corners, key=lambda at: np.count_nonzero(painted[at[1] :, at[0] :][:height, :width])
        )
        self._draw.rectangle((left, top, left + width, top + height), (12, 13, 16, 200))
        for index, (text, inks) in enumerate(rows):
            y = top + 1.5 * gap + index * (size + gap)
            for place, ink in enumerate(inks):
                x = left + gap + place * size / len(inks)
                self._draw.rectangle((x, y, left + gap + size, y + size), ink)
            self._write(text, left + size + 3 * gap, y + size / 2, "white")

    def _width(self, text: str) -> float:
        return self._draw.textlength(shown := printable(text), font_for(shown, self._size))

    def _write(self, text: str, left: float, middle: float, ink: str) -> None:
        shown = printable(text)
        self._draw.text((left, middle), shown, ink, font_for(shown, self._size), anchor="lm")
