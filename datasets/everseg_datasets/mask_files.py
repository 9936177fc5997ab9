"""Masks stored as images: their raw values, and the classes that those stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_cascade.arrays import Bools
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import UnreadableError
from everseg_cascade.images.photo import Photo, Size, read_file
from everseg_datasets.model import Masks
from everseg_datasets.report import listing

COLOUR = 1 << 24
"""Added to 0xRRGGBB, so that no colour equals an index."""

Values = NDArray[np.integer]


class Role(Enum):
    BACKGROUND = "background"
    VOID = "void"


Meaning = str | Role

_ROLES = {"background": Role.BACKGROUND, "bg": Role.BACKGROUND}
_ROLES |= dict.fromkeys(["void", "ignore", "unlabelled", "unlabeled"], Role.VOID)


def role_named(name: str) -> Role | None:
    """Tools wrap these names in underscores, as in `_background_` and `__ignore__`."""
    return _ROLES.get(name_key(name).strip("_"))


def colour(red: int, green: int, blue: int) -> int:
    """A colour as a mask's value. Greys are plain numbers, whatever mode they were saved in."""
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def show_value(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


@dataclass(frozen=True)
class MaskImage:
    values: Values
    """(height, width): palette indices, grey levels, or `colour`s."""
    used: list[int]
    palette: Mapping[int, int] | None
    """The `colour` of each used index."""
    lossy: bool

    @classmethod
    def from_path(cls, file: Path) -> "MaskImage":
        data = read_file(file)
        image = Photo.from_bytes(data).decode_raw()
        values = _values(image)
        if values.dtype == np.uint8:
            used = np.flatnonzero(Image.fromarray(values).histogram()).tolist()
        else:
            # Masks are mostly long runs, so only the pixels that start one need sorting.
            flat = values.ravel()
            used = np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]]).tolist()
        palette = None
        if image.mode == "P":
            table = (image.getpalette() or []) + [0] * 768
            palette = {index: colour(*table[3 * index : 3 * index + 3]) for index in used}
        return cls(values, used, palette, lossy=data.startswith(b"\xff\xd8"))

    def soft_foreground(self) -> Bools | None:
        """The white of a black and white mask that JPEG or resizing has blurred; else None."""
        blurred = any(0 < v < 64 for v in self.used) and any(192 <= v < 255 for v in self.used)
        if not self.lossy and not (blurred and self.used[-1] <= 255):
            return None
        grey, areas = self.values.astype(np.uint8), 0
        if self.used[-1] >= COLOUR:
            rgb = np.where(
                self.values >= COLOUR, [self.values >> s & 255 for s in (16, 8, 0)], grey
            )
            grey, areas = rgb.max(0).astype(np.uint8), int((np.ptp(rgb, axis=0) > 64).sum())
        # Blur leaves greys only along edges; a grey or coloured area is a label of its own.
        level = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 4
        areas += int(np.count_nonzero(level & (grey >= 32) & (grey < 224)))
        white: Bools = grey >= 128
        if areas <= 0.02 * np.count_nonzero(white) and (white.any() or not grey.any()):
            return white
        if self.lossy:
            raise UnreadableError("a JPEG mask must be black and white; save labels as PNG")
        return None


@dataclass(frozen=True)
class Legend:
    """What the values of a dataset's masks mean."""

    by_value: Mapping[int, Meaning]
    by_colour: Mapping[int, Meaning] | None = None
    """Used for a mask that is painted wholly in these colours."""
    white: str | None = None
    """The class of blurred black and white masks."""

    def meanings(self, mask: MaskImage) -> Mapping[int, Meaning]:
        if self.by_colour:
            colours = mask.palette or {value: value for value in mask.used}
            if all(shade in self.by_colour for shade in colours.values()):
                return {value: self.by_colour[shade] for value, shade in colours.items()}
        known = self.by_colour if self.by_colour and mask.used[-1] >= COLOUR else self.by_value
        if strays := [show_value(value) for value in mask.used if value not in known]:
            raise UnreadableError(f"the mask has values that no class has: {listing(strays)}")
        return {value: known[value] for value in mask.used}


@dataclass(frozen=True)
class MaskFile:
    file: Path
    legend: Legend

    def size(self) -> Size:
        return Photo.from_bytes(read_file(self.file)).size

    def draw(self, size: Size) -> Masks:
        mask = MaskImage.from_path(self.file)
        if self.legend.white and (white := mask.soft_foreground()) is not None:
            return Masks({self.legend.white: white} if white.any() else {})
        if mask.lossy:
            raise UnreadableError("JPEG blurs the values of several classes; save masks as PNG")
        groups: dict[Meaning, list[int]] = {}
        for value, meaning in self.legend.meanings(mask).items():
            if meaning is not Role.BACKGROUND:
                groups.setdefault(meaning, []).append(value)
        drawn = {
            meaning: mask.values == values[0] if len(values) == 1 else np.isin(mask.values, values)
            for meaning, values in groups.items()
        }
        by_class = {name: pixels for name, pixels in drawn.items() if isinstance(name, str)}
        return Masks(by_class, drawn.get(Role.VOID))


def _values(image: Image.Image) -> Values:
    if image.mode in {"P", "L"}:
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode.startswith(("I", "F")):
        numbers = np.asarray(image)
        if not ((numbers >= 0) & (numbers < COLOUR) & (numbers == np.rint(numbers))).all():
            raise UnreadableError("a mask's values must be whole numbers from 0 up")
        return numbers.astype(np.int32)
    rgba = np.asarray(image.convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    if not alpha.all():
        if not rgba[..., :3][alpha > 0].any():  # Black paint on a clear layer.
            return np.ascontiguousarray(alpha)
        red, green, blue = (np.where(alpha > 0, channel, 0) for channel in (red, green, blue))
    grey = (red == green) & (green == blue)
    if grey.all():
        return np.ascontiguousarray(red)
    packed = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.asarray(np.where(grey, red, packed), np.int32)
