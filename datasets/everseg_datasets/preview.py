"""A contact sheet of a dataset's labels, to see that they were read as they were meant."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps, font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from everseg_cascade.arrays import Bools, Bytes
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.lettering import UNIFONT, printable
from everseg_cascade.images.photo import Photo, Size
from everseg_datasets.model import Dataset, Sample
from everseg_datasets.report import listing

TILES = 20
_COLUMNS = 5
_TILE = Size(400, 300)
_DPI = 100
_VOID = (255, 255, 255)

Colour = tuple[int, ...]


def save_preview(dataset: Dataset, classes: Sequence[str], file: Path) -> None:
    """Draw up to `TILES` images, among which as many of `classes` appear as can."""
    font_manager.fontManager.addfont(UNIFONT)
    with rc_context({"font.family": ["DejaVu Sans", "Unifont"]}):
        _draw_sheet(dataset, classes, file)


def _draw_sheet(dataset: Dataset, classes: Sequence[str], file: Path) -> None:
    samples = _pick(dataset, classes)
    shown = [name for name in classes if any(name in sample.present for sample in samples)]
    colours = _colours([name for name in shown if name not in dataset.tag_only])
    columns = min(_COLUMNS, max(2, len(samples)))
    rows = -(-len(samples) // columns)
    height = rows * (_TILE.height + 40) + 30 * (2 + len(colours) // (2 * columns))
    figure = Figure((columns * _TILE.width / _DPI, height / _DPI), _DPI, layout="constrained")
    for position, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, position)
        axes.imshow(_tile(sample, colours))
        present = listing((name for name in shown if name in sample.present), 4) or "(none)"
        title = printable(f"{sample.image.name[:48]}\n{present[:56]}")
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
    if colours:
        entries = [*colours.items(), ("(void)", _VOID)]
        patches = [Patch(facecolor=f"#{bytes(rgb).hex()}", edgecolor="grey") for _, rgb in entries]
        labels = [printable(name) for name, _ in entries]
        legend = figure.legend(patches, labels, loc="outside lower center", ncols=2 * columns)
        for text in legend.get_texts():
            text.set_parse_math(False)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(file, format=file.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise ParameterError(f"{file}: the preview cannot be written: {error}") from error


def _pick(dataset: Dataset, classes: Sequence[str]) -> list[Sample]:
    """Each class in turn gives an example, and so do the images that show none of them."""
    groups = [[sample for sample in dataset.samples if name in sample.present] for name in classes]
    groups.append([sample for sample in dataset.samples if sample.present.isdisjoint(classes)])
    spread = [group[:: max(1, len(group) // TILES)] for group in groups]
    picked = {sample.image: sample for turn in zip_longest(*spread) for sample in turn if sample}
    return list(picked.values())[:TILES]


def _colours(names: Sequence[str]) -> dict[str, Colour]:
    # The strong shades of tab20 come before the pale ones.
    shades = [("tab20", i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
    shades += [("tab20b", i) for i in range(20)]
    palette = [tuple(map(int, colormaps[table](i, bytes=True)[:3])) for table, i in shades]
    return {name: palette[index % len(palette)] for index, name in enumerate(names)}


def _tile(sample: Sample, colours: Mapping[str, Colour]) -> Bytes:
    image = Photo.from_path(sample.image).decode(_TILE)
    image.thumbnail(_TILE)
    pixels = np.array(image)
    if sample.read_masks is None:
        return pixels
    masks = sample.read_masks()
    layers = [
        (_shrink(masks.by_class[n], image.size), colours[n]) for n in masks.by_class if n in colours
    ]
    layers.sort(key=lambda layer: -np.count_nonzero(layer[0]))  # Windows show on top of facades.
    photo = pixels.copy()
    if masks.void is not None:
        pixels[_shrink(masks.void, image.size)] = _VOID
    for small, colour in layers:
        pixels[small] = 0.45 * photo[small] + 0.55 * np.array(colour)
        pixels[small & ~cv2.erode(small.view(np.uint8), np.ones((3, 3))).view(np.bool_)] = colour
    return pixels


def _shrink(mask: Bools, size: tuple[int, int]) -> Bools:
    """A quarter of a pixel is enough, so that thin things stay in sight."""
    return np.asarray(Image.fromarray(mask).convert("L").resize(size, Image.Resampling.BOX)) >= 64
