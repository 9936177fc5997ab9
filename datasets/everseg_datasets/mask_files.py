"""Masks stored as images: their raw values, and the classes that those stand for."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_core.arrays import Bools
from everseg_core.errors import Error, UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size, naming, read_file
from everseg_datasets.model import Instance
from everseg_datasets.report import listing
from everseg_datasets.roles import Meaning, Role
from everseg_datasets.source import Drawn

COLOUR = 1 << 24
"""Added to 0xRRGGBB, so that no colour equals an index."""

NO_DATA = -1
"""The value given to no-data pixels, which are void."""

_MIN_NUMBERS = 8
_MAX_SEAMS = 0.25
"""A label image has `_MIN_NUMBERS` values or more, and at most this share of unequal neighbours."""
_KERNEL = np.ones((3, 3), np.uint8)
_MIN_GREY = 32
"""Lower values are class indices, not greys."""
_GREY_PALETTE = {index: index for index in range(256)}.items()
_MIN_UNION = 2 / 3
"""Instance masks' union over their summed areas. Below this, they are taken as duplicates."""

Values = NDArray[np.integer]


def colour(red: int, green: int, blue: int) -> int:
    """A colour as a mask's value. Greys are plain numbers, whatever mode they were saved in."""
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def show_value(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


@dataclass(frozen=True)
class MaskImage:
    values: Values
    """(height, width): palette indices, grey levels, or `colour`s."""
    areas: Mapping[int, int]
    """The pixel count of each value present, in order of value."""
    palette: Mapping[int, int] | None
    """The `colour` of each used index."""
    lossy: bool
    pages: int
    is_exact: bool = False
    """Whether it has over 8 bits or has no-data, so that its values cannot come from blur."""
    doubt: str | None = None
    """A warning, if the file leaves it unclear whether black or white is the object."""

    @property
    def used(self) -> list[int]:
        return list(self.areas)

    @classmethod
    def from_path(cls, file: Path) -> "MaskImage":
        data = read_file(file)
        photo = Photo.from_bytes(data)
        image = photo.decode_raw()
        values, doubt = _objects_as_white(_values(image), photo)
        # Masks are often rasterised with 0 for no-data, and that is their background.
        is_marked = photo.page and photo.bands.alpha is None and photo.bands.no_data != 0
        if (gaps := photo.no_data if is_marked else None) is not None:
            values = np.where(gaps, np.int32(NO_DATA), values)
        if values.dtype == np.uint8:
            areas = {v: n for v, n in enumerate(Image.fromarray(values).histogram()) if n}
        else:
            # Masks are mostly long runs, so only the pixels that start one need sorting.
            flat = values.ravel()
            starts = _run_starts(flat)
            used, runs = np.unique(flat[starts], return_inverse=True)
            counts = np.bincount(runs, np.diff(starts, append=flat.size)).astype(int)
            areas = dict(zip(used.tolist(), counts.tolist(), strict=True))
        areas = {value: area for value, area in areas.items() if value != NO_DATA} or {0: 0}
        palette = None
        if image.mode == "P":
            table = (image.getpalette() or []) + [0] * 768
            palette = {index: colour(*table[3 * index : 3 * index + 3]) for index in areas}
        is_exact = gaps is not None or image.mode.startswith(("I", "F"))
        lossy = data.startswith(b"\xff\xd8")
        return cls(values, areas, palette, lossy, photo.pages, is_exact, doubt)

    @cached_property
    def is_numbered(self) -> bool:
        """Whether its values are certainly labels. In a blur, neighbouring greys differ."""
        if self.is_exact or self.lossy or len(self.areas) < _MIN_NUMBERS:
            return self.is_exact
        pairs = seams = 0
        for values in (self.values, self.values.T):
            one, other = values[1:], values[:-1]
            inner = (one > 0) & (other > 0) & ((one != 255) | (other != 255))
            pairs += int(np.count_nonzero(inner))
            seams += int(np.count_nonzero(inner & (one != other)))
        return seams <= _MAX_SEAMS * pairs

    def soft_foreground(self) -> Bools | None:
        """The foreground of a binary mask that JPEG or resizing has blurred. Otherwise None."""
        blurred = any(0 < v < 64 for v in self.used) and any(192 <= v < 255 for v in self.used)
        if not self.lossy and (not (blurred and self.used[-1] <= 255) or self.is_numbered):
            return None
        grey, areas = self.values.astype(np.uint8), 0
        if self.used[-1] >= COLOUR:
            rgb = np.where(
                self.values >= COLOUR, [self.values >> s & 255 for s in (16, 8, 0)], grey
            )
            grey, areas = rgb.max(0).astype(np.uint8), int((np.ptp(rgb, axis=0) > 64).sum())
        # Blur leaves greys only along edges; a grey or coloured area is a label of its own.
        level = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _KERNEL) < 4
        areas += int(np.count_nonzero(level & (grey >= 32) & (grey < 224)))
        white: Bools = grey >= 128
        if areas <= 0.02 * np.count_nonzero(white) and (white.any() or not grey.any()):
            return white
        if self.lossy:
            raise UnreadableError("a JPEG mask must be black and white; save labels as PNG")
        return None

    def has_only_thin_greys(self) -> bool:
        """Whether it could be an anti-aliased binary mask: no grey value has a flat area."""
        if not _MIN_GREY <= self.used[-1] <= 255 or (self.palette or {}).items() - _GREY_PALETTE:
            return False
        if self.is_numbered:
            return False
        grey = self.values.astype(np.uint8)
        flat = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _KERNEL) == 0
        return not (flat & (grey > 0) & (grey < 255)).any()

    def has_only_soft_edges(self) -> bool:
        """Whether every grey lies between black and white, as on a straight, anti-aliased edge."""
        grey = self.values.astype(np.uint8)
        spans = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _KERNEL)[(grey > 0) & (grey < 255)]
        return bool((spans == 255).mean() >= 0.9) and self.used[-2] >= _MIN_GREY


@dataclass(frozen=True)
class Legend:
    """What the values of a dataset's masks mean."""

    by_value: Mapping[int, Meaning]
    by_colour: Mapping[int, Meaning] | None = None
    """Used for a mask that is painted wholly in these colours."""
    white: str | None = None
    """The class of blurred black and white masks."""
    numbers_instances: bool = False
    """Whether each value is a separate instance of the class."""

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
    objects: Path | None = None
    """A second mask that numbers the objects, as VOC's SegmentationObject does."""
    crowds: range = range(0)
    """The numbers in `objects` that mark crowds."""

    @property
    def has_instances(self) -> bool:
        return self.objects is not None or self.legend.numbers_instances

    def size(self) -> Size:
        return Photo.from_bytes(read_file(self.file)).size

    def draw(self, size: Size) -> Drawn:
        mask, meanings = self._read()
        groups: dict[Meaning, list[int]] = defaultdict(list)
        for value, meaning in meanings.items():
            groups[meaning] += [value] * bool(mask.areas[value])
        if mask.is_exact and (mask.values == NO_DATA).any():
            groups[Role.VOID].append(NO_DATA)
        planes = {meaning: partial(_select, mask.values, used) for meaning, used in groups.items()}
        names = [name for name, used in groups.items() if isinstance(name, str) and used]
        stack = ("only the first page of a stack is read; save each page as a file", "a mask")
        return Drawn(
            {name: planes[name] for name in names},
            {name: sum(mask.areas[value] for value in groups[name]) for name in names},
            planes.get(Role.VOID),
            notes=[stack] * (mask.pages > 1) + ([(mask.doubt, "")] if mask.doubt else []),
        )

    def instances(self, size: Size) -> list[Instance]:
        mask, meanings = self._read()
        numbers = mask.values
        if self.objects is not None:
            with naming(self.objects):
                numbers = MaskImage.from_path(self.objects).values
                if numbers.shape != mask.values.shape:
                    raise UnreadableError("this instance mask differs in size from its class mask")
        # Runs down the columns, in which neither the class nor the object changes.
        classes, objects = mask.values.T.ravel(), numbers.T.ravel()
        starts = np.union1d(_run_starts(classes), _run_starts(objects))
        runs = np.stack([starts, np.append(starts[1:], classes.size)], axis=1)
        rows: dict[tuple[int, str], list[int]] = defaultdict(list)
        pairs = zip(objects[starts].tolist(), classes[starts].tolist(), strict=True)
        for row, (number, value) in enumerate(pairs):
            if isinstance(name := meanings.get(value), str):
                rows[number, name].append(row)
        return [
            Instance(name, Rle.from_edges([runs[own].ravel()], size), number in self.crowds)
            for (number, name), own in sorted(rows.items())
        ]

    def _read(self) -> tuple[MaskImage, Mapping[int, Meaning]]:
        mask = MaskImage.from_path(self.file)
        white = mask.soft_foreground() if self.legend.white else None
        has_strays = not self.legend.by_value.keys() >= mask.areas.keys()
        if white is None and self.legend.white and has_strays and mask.has_only_thin_greys():
            white = mask.values > mask.used[-1] // 2  # A thin line never reaches full white.
        if self.legend.white and white is not None:
            area = int(np.count_nonzero(white))
            areas = {value: n for value, n in enumerate([white.size - area, area]) if n}
            meanings: dict[int, Meaning] = {
                v: self.legend.white if v else Role.BACKGROUND for v in areas
            }
            sharp = replace(
                mask, values=white.view(np.uint8), areas=areas, palette=None, lossy=False
            )
            return sharp, meanings
        if mask.lossy:
            raise UnreadableError("JPEG blurs the values of several classes; save masks as PNG")
        return mask, self.legend.meanings(mask)


@dataclass(frozen=True)
class NoMask:
    """The labels of a photo that is known to hold no class."""

    file: Path
    has_instances = True

    def size(self) -> None:
        return None

    def draw(self, size: Size) -> Drawn:
        return Drawn({}, {})

    def instances(self, size: Size) -> list[Instance]:
        return []


@dataclass(frozen=True)
class MaskFiles:
    """Several masks of one image, each of one class."""

    masks: Sequence[MaskFile]
    has_instances: bool = False
    """Whether each mask is one object."""

    @property
    def file(self) -> Path:
        return self.masks[0].file

    def size(self) -> Size:
        sizes = {}
        for mask in self.masks:
            with naming(mask.file.name):
                sizes[mask.size()] = mask.file.name
        if len(sizes) > 1:
            raise UnreadableError(
                f"the masks of one image differ in size: {listing(sizes.values())}"
            )
        return next(iter(sizes))

    def draw(self, size: Size) -> Drawn:
        owners: dict[Meaning, list[MaskFile]] = defaultdict(list)
        pixels: Counter[str] = Counter()
        notes: list[tuple[str, str]] = []
        for mask in self.masks:
            with naming(mask.file.name):
                drawn = mask.draw(size)
            meanings: list[Meaning] = [*drawn.planes, *([Role.VOID] if drawn.void else [])]
            for meaning in meanings:
                owners[meaning].append(mask)
            pixels.update(drawn.pixels)
            notes += drawn.notes
        # Read each mask again on demand, since together they may not fit in memory.
        planes = {meaning: partial(_merge, own, meaning, size) for meaning, own in owners.items()}
        for name in pixels:
            if len(owners[name]) > 1:
                summed, pixels[name] = pixels[name], int(np.count_nonzero(planes[name]()))
                if self.has_instances and pixels[name] < _MIN_UNION * summed:
                    shown = listing(mask.file.name for mask in owners[name])
                    raise UnreadableError(
                        "its image has masks that mostly overlap, so they look like copies of "
                        f"one object: {shown}; keep one mask for each object"
                    )
        return Drawn({n: planes[n] for n in pixels}, pixels, planes.get(Role.VOID), notes=notes)

    def instances(self, size: Size) -> list[Instance]:
        return [one for mask in self.masks for one in mask.instances(size)]


def size_of(file: Path) -> Size | None:
    try:
        return Photo.from_bytes(read_file(file)).size
    except Error:
        return None


def size_if_mask(file: Path) -> Size | None:
    """The image's size if it looks like a mask (flat areas of few values). Otherwise None."""
    try:
        mask = MaskImage.from_path(file) if file.suffix.lower() not in {".jpg", ".jpeg"} else None
        if mask is None or mask.lossy:
            photo = Photo.from_bytes(read_file(file))
            small = np.asarray(photo.decode(Size(256, 256)))
            black, white = (small < 32).all(2).mean(), (small > 223).all(2).mean()
            return photo.size if black > 0.2 and black + white > 0.95 else None
    except Error:
        return None
    flat = len(mask.areas) <= 256 and len(_run_starts(mask.values.ravel())) < mask.values.size / 5
    plain = mask.used[-1] < COLOUR or mask.used[0] == 0 or min(mask.values.shape) >= 128
    return Size(*mask.values.shape[::-1]) if flat and plain else None


def _run_starts(flat: Values) -> NDArray[np.intp]:
    return np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)


def _select(values: Values, wanted: Sequence[int]) -> Bools:
    return np.asarray(values == wanted[0] if len(wanted) == 1 else np.isin(values, wanted))


def _merge(masks: Sequence[MaskFile], meaning: Meaning, size: Size) -> Bools:
    merged = np.zeros(size[::-1], np.bool_)
    for mask in masks:
        drawn = mask.draw(size)
        if plane := drawn.planes[meaning] if isinstance(meaning, str) else drawn.void:
            merged |= plane()
    return merged


def _objects_as_white(shown: Values, photo: Photo) -> tuple[Values, str | None]:
    """Choose the polarity of a min-is-white mask. Return its values, and a warning if unsure."""
    bands = photo.bands
    if not bands.is_inverted or shown.dtype != np.uint8:
        return shown, None
    stored, advice = (
        ~shown,
        "check with --preview, and if that is wrong, invert them and save them as PNG",
    )
    if stored.max() < 255:  # Class indices, since no value displays as black.
        return stored, None
    is_from_imagej = photo.page and photo.page.layout and photo.page.layout.description.is_tinted
    # tifffile saves booleans as min-is-white by default, and so does ImageJ its 255 masks.
    if (bands.is_array and bands.bits == 1) or is_from_imagej:
        is_most = np.count_nonzero(stored) > stored.size / 2
        doubt = f"in min-is-white masks, what is stored as 0 is taken as the background; {advice}"
        return stored, doubt if is_most else None
    return (
        shown,
        f"in min-is-white masks, what is white (stored as 0) is taken as the object; {advice}",
    )


def _values(image: Image.Image) -> Values:
    if image.mode in {"P", "L"}:
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode.startswith(("I", "F")):
        numbers = np.asarray(image)
        if not ((numbers >= 0) & (numbers < COLOUR) & (numbers == np.rint(numbers))).all():
            raise UnreadableError(f"a mask's values must be whole numbers from 0 to {COLOUR - 1:,}")
        return numbers.astype(np.int32)
    rgba = np.asarray(image.convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    if not alpha.all():
        if not rgba[..., :3][alpha > 0].any():  # Black paint on a transparent layer.
            return np.ascontiguousarray(alpha)
        red, green, blue = (np.where(alpha > 0, channel, 0) for channel in (red, green, blue))
    grey = (red == green) & (green == blue)
    if grey.all():
        return np.ascontiguousarray(red)
    packed = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.asarray(np.where(grey, red, packed), np.int32)
