"""A TIFF's pages, by tifffile's series and axes.

A page holds all channels. Each step along depth, time or another axis is a new page. Thumbnails and
pyramid levels are skipped.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries, TiffWriter

from everseg_core.errors import TooLargeError
from everseg_core.media import tiff
from everseg_core.media.bands import Bands
from everseg_core.media.descriptions import Description, describe
from everseg_core.media.limits import Limits, Size, check_pixels
from everseg_core.media.ome import Ome
from everseg_core.media.rasters import Raster

MAX_PLANES = 1_000_000
MAX_PLANES_IN_MEMORY = 20_000
"""The limit for a file that is read only for its first page, such as an upload."""

_MAX_MIXED_PLANES = 2000
"""The limit for planes outside a declared series, which tifffile groups in quadratic time."""
_CHANNEL_AXES = "CES"
_UNDECLARED = ("generic", "uniform")
_SIDE_PICTURES = frozenset(
    ["thumbnail", "label", "macro", "overview", "label image", "macro image"]
)
_MAX_LAST_AXIS = 64
"""An undeclared last axis is channels only up to this length, and a third of the shorter side."""
_MAX_UNCOMPRESSED_BYTES = 2**24


@dataclass(frozen=True)
class Layout:
    """What the pages of one series share."""

    axes: str
    """The axes of a page's values, in stored order."""
    shape: tuple[int, ...]
    plane_shape: tuple[int, ...]
    """The last axes of the series, which lie within one directory."""
    orientation: int
    bands: Bands
    description: Description
    directory: int
    """The file offset of the series' tags."""

    @property
    def size(self) -> Size:
        return Size(*(self.shape[self.axes.index(axis)] for axis in "XY"))


@dataclass(frozen=True)
class Page:
    number: int
    """Counted from 0."""
    layout: Layout | None = None
    """None for a page that is only named, and cannot be read."""
    planes: tuple[tuple[int, int] | None, ...] = ()
    """For each plane: its directory's offset, and how many planes to skip from there."""
    within: tuple[int | slice, ...] = ()
    """The index of this page's values within each plane."""
    mask: int | None = None
    """The directory offset of a GeoTIFF's transparency mask."""


class Stack:
    def __init__(self, file: TiffFile, ome: Ome | None, max_planes: int) -> None:
        self._file, self._masks = file, list[TiffPage]()
        self._series: list[_Series] = []
        self._loose: list[tuple[TiffPageSeries, TiffPage | TiffFrame]] = []
        """Pages outside any declared series. Each has its own layout."""
        images = ome.images if ome and len(ome.images) == len(file.series) else None
        for number, series in enumerate(file.series):
            is_named = series.kind != "shaped" and series.name.lower() in _SIDE_PICTURES
            if series.keyframe.is_mask:
                self._masks.append(series.keyframe)
            elif series.kind in _UNDECLARED:
                pages = [page for page in series if page is not None]
                self._loose += [(series, page) for page in pages if not _is_reduced(page)]
            elif not (series.keyframe.is_reduced or is_named) or len(file.series) == 1:
                pixels = images[number] if images else None
                is_part = bool(ome and ome.is_part)
                self._series.append(_Series(series, None, pixels, is_part, max_planes))
        self._loose.sort(key=lambda loose: loose[1].treeindex)
        if not (self._series or self._loose):
            self._loose = [(file.series[0], file.pages.first)]
        if self._loose and (declared := (file.imagej_metadata or {}).get("images", 1)) > len(self):
            raise ValueError(f"the file is truncated: it lacks some of its {declared} planes")

    def __len__(self) -> int:
        depths = (series.keyframe.imagedepth for series, _ in self._loose)
        return sum(depths) + sum(map(len, self._series))

    def __iter__(self) -> Iterator[Page]:
        """Yield the pages. If the file is truncated, raise after the last."""
        number, is_alone = 0, len(self) == 1
        for series in self._all_series():
            for page in series.pages(number):
                fitting = (m.offset for m in self._masks if m.shape[::-1] == series.layout.size)
                yield replace(page, mask=next(fitting, None)) if is_alone else page
            number += len(series)
        if self.is_cut_short:
            raise ValueError(f"the file is truncated after {number} pages")

    @property
    def is_cut_short(self) -> bool:
        """Whether the last page points to a missing one. Declared series are checked on opening."""
        offset, handle = self._file.pages.next_page_offset or 0, self._file.filehandle
        handle.seek(offset)
        return bool(self._loose) and any(handle.read(self._file.tiff.offsetsize))

    @property
    def page_axes(self) -> str:
        """The axes that have more than one page. `R` stands for separate images."""
        axes = "R" * (len(self._series) > 1) + "I" * (len(self._loose) > 1)
        axes += "Z" * any(series.keyframe.imagedepth > 1 for series, _ in self._loose)
        return axes + "".join(dict.fromkeys(a for one in self._series for a in one.page_axes))

    def _all_series(self) -> Iterator["_Series"]:
        yield from self._series
        for series, page in self._loose:
            yield _Series(series, tiff.directory_at(self._file, page.offset))


class _Series:
    def __init__(
        self,
        series: TiffPageSeries,
        only: TiffPage | None,
        ome: ElementTree.Element | None = None,
        is_part: bool = False,
        max_planes: int = MAX_PLANES,
    ) -> None:
        """`only` reads just that directory. `is_part` means other files hold the absent planes."""
        key = only or series.keyframe
        axes, shape = (key.axes, key.shape) if only else _declared_axes(series)
        _check_planes(prod(shape) // max(key.size, 1), max_planes)
        split = next((n for n in range(len(shape)) if prod(shape[n:]) == key.size), None)
        if split is None or axes.count("Y") != 1 or axes.count("X") != 1:
            count = prod(shape) // key.size
            axes, shape, split = f"I{key.axes}", (count, *key.shape), 1
        self._planes = [(key.offset, 0)] if only else _planes(series, prod(shape[:split]))
        if None in self._planes and not is_part:
            raise ValueError("the file is truncated: it lacks some of its planes")
        grid = np.arange(len(self._planes)).reshape(shape[:split])
        if is_part:  # Keep only the channels, times and depths that this file holds.
            grid = grid[
                np.ix_(
                    *_present_indices(np.reshape([p is not None for p in self._planes], grid.shape))
                )
            ]
            shape = (*grid.shape, *shape[split:])
        self._grid, self._split = grid, split
        own = [n for n, axis in enumerate(axes) if axis in f"YX{_CHANNEL_AXES}"]
        self._steps = {n: length for n, length in enumerate(shape) if n not in own}
        _check_planes(len(self), MAX_PLANES)
        self.page_axes = "".join(axes[n] for n, length in self._steps.items() if length > 1)
        self._rank = len(shape)
        channels = {axes[n]: shape[n] for n in own if axes[n] in _CHANNEL_AXES and shape[n] > 1}
        count = prod(shape[n] for n in own if axes[n] in _CHANNEL_AXES)
        said = describe(series, key, ome)
        # tifffile tags any three or four planes as colours, even if they are times or depths.
        are_planes = bool(channels.keys() - {"S"}) or count < key.samplesperpixel
        names = said.names_of(count)
        self.layout = Layout(
            axes="".join(axes[n] for n in own),
            shape=tuple(shape[n] for n in own),
            plane_shape=tuple(shape[split:]),
            orientation=tiff.orientation(key),
            bands=tiff.bands_of(key, names, are_planes=are_planes, is_tinted=said.is_tinted),
            description=said._replace(names=names),
            directory=key.offset,
        )

    def __len__(self) -> int:
        return prod(self._steps.values())

    def pages(self, first: int) -> Iterator[Page]:
        for number in range(len(self)):
            steps = np.unravel_index(number, tuple(self._steps.values()))
            place = dict(zip(self._steps, map(int, steps), strict=True))
            index = tuple(place.get(axis, slice(None)) for axis in range(self._rank))
            planes = tuple(self._planes[n] for n in self._grid[index[: self._split]].flat)
            yield Page(first + number, self.layout, planes, index[self._split :])


@contextmanager
def open_stack(file: IO[bytes], max_planes: int = MAX_PLANES) -> Iterator[Stack]:
    ome, options = None, dict[str, Any]()
    with tiff.opened(file) as plain:
        _check_planes(count := len(plain.pages), max_planes)
        if count <= _MAX_MIXED_PLANES:  # Otherwise tifffile samples a few pages for all.
            options["is_uniform"] = False
        elif not (plain.is_uniform or plain.is_ome or plain.is_imagej or plain.is_shaped):
            raise TooLargeError(
                f"the TIFF's pages differ in layout; the limit for that is {_MAX_MIXED_PLANES:,} "
                "pages"
            )
        else:
            options["is_uniform"] = True
        with suppress(ElementTree.ParseError):
            ome = Ome(plain.ome_metadata, MAX_PLANES) if plain.ome_metadata else None
    with tiff.opened(file, omexml=ome and ome.xml, **options) as declared:
        yield Stack(declared, ome, max_planes)


def check_page(file: IO[bytes], page: Page, limits: Limits) -> None:
    assert page.layout is not None
    check_pixels(page.layout.size, limits)
    with tiff.opened(file) as opened:
        tiff.check(tiff.directory_at(opened, page.layout.directory), limits, len(page.planes))


def read_page(file: IO[bytes], page: Page, limits: Limits) -> Raster:
    layout, parts, hidden = page.layout, [], None
    assert layout is not None
    check_pixels(layout.size, limits)
    with tiff.opened(file) as opened:
        for plane in page.planes:
            if plane is None:
                raise ValueError("some of the page's channels are in another file")
            tiff.check(directory := tiff.directory_at(opened, plane[0]), limits, len(page.planes))
            parts.append(tiff.read(directory, plane[1]).reshape(layout.plane_shape)[page.within])
        if page.mask is not None:
            tiff.check(directory := tiff.directory_at(opened, page.mask), limits, 1)
            hidden = tiff.read(directory) == 0
        values = (np.stack(parts) if parts[1:] else parts[0]).reshape(layout.shape)
    values = np.moveaxis(values, [layout.axes.index("Y"), layout.axes.index("X")], [0, 1])
    if layout.description.is_offset and values.dtype == np.uint16:
        values = (values ^ np.uint16(2**15)).view(np.int16)
    return Raster(values.reshape(*values.shape[:2], -1), layout.bands, hidden)


def page_as_file(file: IO[bytes], page: Page, limits: Limits) -> bytes:
    """Write one page as its own TIFF, which reads the same, to send to a server."""
    raster, layout = read_page(file, page, limits), page.layout
    assert layout is not None
    values, bands, buffer = raster.values, layout.bands, io.BytesIO()
    if 1 < bands.bits < 8 and not bands.palette:
        values = values * np.uint8(255 // (2**bands.bits - 1))
    with tiff.opened(file) as opened, TiffWriter(buffer, byteorder=opened.byteorder) as writer:
        tags = tiff.directory_at(opened, layout.directory).tags
        kept = [tag.astuple() for tag in map(tags.get, tiff.MAP_TAGS) if tag is not None]
        kept.append((274, 3, 1, layout.orientation, True))
        kept += [(42113, 2, 0, repr(bands.no_data), True)] * (bands.no_data is not None)
        is_apart = bands.are_planes or values.shape[2] == 1
        writer.write(
            np.moveaxis(values, 2, 0) if is_apart else values,
            **_colour_options(bands, values),
            planarconfig=None if is_apart else "contig",
            compression="zstd" if values.nbytes > _MAX_UNCOMPRESSED_BYTES else None,
            metadata={"axes": "CYX" if is_apart else "YXS", **layout.description.as_metadata()},
            software="tifffile.py" if bands.is_array else "everseg",
            iccprofile=bands.profile,
            extratags=kept,
        )
        if raster.hidden is not None:
            writer.write(~raster.hidden, photometric="mask", subfiletype=4)
    return buffer.getvalue()


def _colour_options(bands: Bands, values: np.ndarray) -> dict[str, Any]:
    if bands.palette:
        table = np.zeros((3, 256**values.itemsize), np.uint16)
        colours = np.frombuffer(bands.palette, np.uint8).reshape(-1, 3).T[:, : table.shape[1]]
        table[:, : colours.shape[1]] = colours * np.uint16(257)
        return {"photometric": "palette", "colormap": table}
    kind = next(kind for kind, space in tiff.SPACES.items() if space == bands.space)
    alpha = 1 if bands.is_premultiplied else 2
    extras = range({"L": 1, "CMYK": 4}.get(bands.space, 3), values.shape[2])
    return {
        "photometric": PHOTOMETRIC.MINISWHITE if bands.is_inverted else kind,
        "extrasamples": None if bands.are_planes else [alpha * (n == bands.alpha) for n in extras],
        "subsampling": (1, 1) if kind == PHOTOMETRIC.YCBCR else None,
    }


def _declared_axes(series: TiffPageSeries) -> tuple[str, tuple[int, ...]]:
    """The series' axes and shape, mending tifffile's reading of (H, W, C) as one page a row."""
    axes, shape = series.axes.upper(), tuple(series.shape)
    is_last = axes.endswith("QYX") and shape[-1] <= min(_MAX_LAST_AXIS, min(shape[-3:-1]) / 3)
    return (f"{axes[:-3]}YXC" if is_last else axes), shape


def _planes(series: TiffPageSeries, count: int) -> list[tuple[int, int] | None]:
    """Locate the series' planes, in the form of `Page.planes`."""
    key = series.keyframe
    if count > 1 and (series.is_truncated or _is_one_block(series)):
        if key.dataoffsets[0] + count * key.nbytes > key.parent.filehandle.size:
            raise ValueError("the file is truncated: it lacks some of its planes")
        return [(key.offset, skip) for skip in range(count)]
    planes = [None if page is None else (page.offset, 0) for page in series]
    return (planes + [None] * count)[:count]


def _is_one_block(series: TiffPageSeries) -> bool:
    return series.kind in {"shaped", "imagej"} and series.dataoffset is not None


def _present_indices(is_here: np.ndarray) -> list[np.ndarray]:
    return [np.unique(indices) for indices in np.nonzero(is_here)]


def _is_reduced(page: TiffPage | TiffFrame) -> bool:
    return page.keyframe is not None and page.keyframe.is_reduced


def _check_planes(count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"the TIFF has {count:,} planes; the limit is {most:,}")
