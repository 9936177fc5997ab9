"""A contact sheet of a dataset's labels, to check that they were read correctly."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from everseg_core.arrays import Bools, Bytes
from everseg_core.drawing.lettering import font_for, printable
from everseg_core.drawing.pictures import colour
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo, Size
from everseg_datasets.model import Dataset, Sample
from everseg_datasets.report import listing

TILES = 20
_COLUMNS = 5
_TILE = Size(400, 300)
_LINE, _GAP = 20, 6
_VOID = (255, 255, 255)

Ink = tuple[int, ...]


def check_preview_name(file: Path) -> None:
    if file.suffix and Image.registered_extensions().get(file.suffix.lower()) not in Image.SAVE:
        raise ParameterError(f"{file}: the preview cannot be written: name it .png or .jpg")


def save_preview(dataset: Dataset, classes: Sequence[str], file: Path) -> None:
    """Draw up to `TILES` images, chosen to show as many of `classes` as possible."""
    samples = _pick(dataset, classes)
    shown = [name for name in classes if any(name in sample.present for sample in samples)]
    masked = (name for name in shown if name not in dataset.tag_only)
    colours = {name: colour(number) for number, name in enumerate(masked, 1)}
    legend = [*colours.items(), ("(void)", _VOID)] if colours else []
    columns, step = min(_COLUMNS, max(2, len(samples))), _TILE.height + 2 * (_LINE + _GAP)
    bottom = -(-len(samples) // columns) * step
    size = columns * _TILE.width, bottom + -(-len(legend) // columns) * _LINE + _GAP
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)

    def write(x: int, y: int, text: str) -> None:
        font = font_for(text := printable(text), 15)
        while pen.textlength(text, font) > _TILE.width - 2 * _LINE:
            text = text[:-1]
        pen.text((x, y), text, "black", font)

    for index, sample in enumerate(samples):
        left, top = index % columns * _TILE.width + _GAP, index // columns * step + _GAP
        write(left, top, " ".join(sample.image.name.split()))
        write(left, top + _LINE, listing((n for n in shown if n in sample.present), 4) or "(none)")
        sheet.paste(Image.fromarray(_tile(sample, colours)), (left, top + 2 * _LINE))
    for index, (name, shade) in enumerate(legend):
        left, top = index % columns * _TILE.width + _GAP, bottom + index // columns * _LINE
        pen.rectangle((left, top + 2, left + 14, top + 16), shade, "grey")
        write(left + _LINE, top, name)
    try:
        sheet.save(file, None if file.suffix else "PNG")
    except (OSError, ValueError) as error:
        raise ParameterError(f"{file.name}: the preview cannot be written: {error}") from error


def _pick(dataset: Dataset, classes: Sequence[str]) -> list[Sample]:
    """Pick an example of each class in turn, and of the images that show none."""
    groups = [[sample for sample in dataset.samples if name in sample.present] for name in classes]
    groups.append([sample for sample in dataset.samples if sample.present.isdisjoint(classes)])
    spread = [group[:: max(1, len(group) // TILES)] for group in groups]
    picked = {sample.image: sample for turn in zip_longest(*spread) for sample in turn if sample}
    return list(picked.values())[:TILES]


def _tile(sample: Sample, colours: Mapping[str, Ink]) -> Bytes:
    room = _TILE.width - 2 * _GAP, _TILE.height
    image = ImageOps.contain(Photo.from_path(sample.image).decode(_TILE), room)
    pixels = np.array(image)
    if sample.read_masks is None:
        return pixels
    masks = sample.read_masks()
    layers = [
        (_shrink(masks.by_class[n], image.size), colours[n]) for n in masks.by_class if n in colours
    ]
    layers.sort(key=lambda layer: -np.count_nonzero(layer[0]))  # Small masks go on top.
    photo = pixels.copy()
    if masks.void is not None:
        pixels[_shrink(masks.void, image.size)] = _VOID
    for small, shade in layers:
        pixels[small] = 0.45 * photo[small] + 0.55 * np.array(shade)
        pixels[small & ~cv2.erode(small.view(np.uint8), np.ones((3, 3))).view(np.bool_)] = shade
    return pixels


def _shrink(mask: Bools, size: tuple[int, int]) -> Bools:
    """Downscale a mask. Quarter-covered pixels count, so that thin objects stay visible."""
    return np.asarray(Image.fromarray(mask).convert("L").resize(size, Image.Resampling.BOX)) >= 64
