"""Microscope and map metadata: channel names, pixel size and frame interval."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from everseg_core.options import MAX_CHANNEL_NAME

_UNITS = {
    spelling: unit
    for unit, spellings in {
        "Å": ["å", r"\u00c5", "angstrom"],
        "nm": ["nm", "nanometer", "nanometre"],
        "µm": ["µm", "μm", "um", r"\u00b5m", "micron", "micrometer", "micrometre"],
        "mm": ["mm", "millimeter", "millimetre"],
        "cm": ["cm", "centimeter", "centimetre"],
        "m": ["m", "meter", "metre"],
        "km": ["km"],
        "ft": ["ft"],
    }.items()
    for spelling in spellings
}
_SECONDS = {"µs": 1e-6, "ms": 1e-3, "msec": 1e-3, "min": 60, "h": 3600, "hr": 3600, "hour": 3600}
_MICROMETRES: dict[int, int] = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
_FINEST_PRINT = 21
"""Micrometres at 1,200 dpi. A coarser resolution tag is a print setting, not a pixel size."""
_MAP_UNITS = {9001: "m", 9002: "ft", 9003: "ft"}
_WEB_MERCATOR = (3857, 3785)
"""EPSG codes of Web Mercator, whose metres are true only at the equator."""
_UTM = range(32601, 32761)
_SQUARE_TOLERANCE = 0.01
"""A pixel's sides may differ by this share."""


class PixelSize(NamedTuple):
    side: float
    unit: str


class Description(NamedTuple):
    names: Sequence[object] = ()
    pixel_size: PixelSize | None = None
    interval: float | None = None
    """Seconds from one time point to the next."""
    is_tinted: bool = False
    """Whether the palette is only a lookup table for a grey image, as in ImageJ."""
    is_offset: bool = False
    """Whether 32,768 was added to signed values to store them unsigned, as ImageJ does."""

    def names_of(self, count: int) -> list[str | None]:
        """Short, printable channel names. All are None unless the file names all `count`."""
        texts = [name if isinstance(name, str) else "" for name in self.names]
        texts = ["".join(filter(str.isprintable, text[:MAX_CHANNEL_NAME])) for text in texts]
        return [text.strip() or None for text in texts] if len(texts) == count else [None] * count

    def as_metadata(self) -> dict[str, object]:
        """The description as tifffile's JSON metadata, under OME's keys."""
        side, unit = self.pixel_size or (None, None)
        sizes = {"PhysicalSizeX": side, "PhysicalSizeXUnit": unit}
        return {"Channel": {"Name": self.names}, "Tinted": self.is_tinted, **sizes}


def describe(
    series: TiffPageSeries, directory: TiffPage, ome: ElementTree.Element | None
) -> Description:
    """Read a series' metadata, and skip what is malformed. `ome` is its `Pixels` element."""
    file, found = directory.parent, Description()
    with suppress(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError):
        if ome is not None:
            found = _from_ome(ome)
        elif file.is_imagej:
            found = _from_imagej(file.imagej_metadata or {}, directory)
        elif series.kind == "shaped":
            found = _from_json(json.loads(directory.shaped_description or ""))
        if not found.names and (xml := directory.tags.valueof("GDAL_METADATA")):
            found = found._replace(names=_gdal_names(xml, directory.samplesperpixel))
        found = found._replace(pixel_size=found.pixel_size or _pixel_size_in_tags(file, directory))
    return found


def _from_ome(pixels: ElementTree.Element) -> Description:
    names = [one.get("Name") or one.get("Fluor") for one in pixels.iterfind("{*}Channel")]
    interval = _seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit"))
    planes = [one for one in pixels.iterfind("{*}Plane") if one.get("DeltaT")]
    if interval is None and planes and (steps := int(planes[-1].get("TheT", 0))):
        first = next(one for one in planes if one.get("TheC") == planes[-1].get("TheC"))
        span = float(planes[-1].get("DeltaT", 0)) - float(first.get("DeltaT", 0))
        interval = _seconds(span / steps, first.get("DeltaTUnit"))
    return Description(names, _physical_size(pixels.attrib), interval)


def _from_json(metadata: Mapping[str, Any]) -> Description:
    names = metadata.get("Channel", {}).get("Name", ())
    interval = _seconds(metadata.get("TimeIncrement"), metadata.get("TimeIncrementUnit"))
    return Description(names, _physical_size(metadata), interval, metadata.get("Tinted") is True)


def _from_imagej(metadata: Mapping[str, Any], directory: TiffPage) -> Description:
    count, labels = metadata.get("channels", 1), metadata.get("Labels", [])
    across, down = (1 / (resolution or math.inf) for resolution in directory.resolution)
    interval = _seconds(metadata.get("finterval"), metadata.get("tunit"))
    return Description(
        names=[label.partition("\n")[0] for label in labels[:count]] if count > 1 else (),
        pixel_size=_square(across, down, metadata.get("unit")),
        interval=interval or _seconds(1 / (metadata.get("fps") or math.inf), "s"),
        is_tinted=True,
        is_offset=[metadata.get(key) for key in ("cf", "c0", "c1")] == [0, -32768, 1],
    )


def _gdal_names(xml: str, count: int) -> list[str | None]:
    items = ElementTree.fromstring(xml)
    names = {
        item.get("sample"): item.text
        for role in ("colorinterp", "description")
        for item in items
        if item.get("role") == role and item.text not in {"Undefined", "Gray"}
    }
    return [names.get(str(band)) for band in range(count)]


def _pixel_size_in_tags(file: TiffFile, directory: TiffPage) -> PixelSize | None:
    if file.is_svs and (stated := re.search(r"\|MPP = ([\d.]+)", directory.description)):
        return _square(stated[1], stated[1], "µm")
    if keys := directory.geotiff_tags:
        system = keys.get("ProjectedCSTypeGeoKey")
        if system is None or system in _WEB_MERCATOR:
            return None
        unit = _MAP_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 9001 if system in _UTM else 0))
        if (matrix := keys.get("ModelTransformation")) is not None:
            across, down = (math.hypot(matrix[0][n], matrix[1][n]) for n in (0, 1))
        else:
            across, down = keys["ModelPixelScale"][:2]
        return _square(across, down, unit)
    across, down = (_MICROMETRES[directory.resolutionunit] / n for n in directory.resolution)
    return _square(across, down, "µm") if across < _FINEST_PRINT else None


def _physical_size(fields: Mapping[str, Any]) -> PixelSize | None:
    across, unit = fields.get("PhysicalSizeX"), fields.get("PhysicalSizeXUnit", "µm")
    return _square(across, fields.get("PhysicalSizeY", across), unit) if across else None


def _square(across: Any, down: Any, unit: object) -> PixelSize | None:
    """None unless the pixel is square, and its unit is a length."""
    across, down, known = (
        float(across),
        float(down),
        _UNITS.get(str(unit).lower().removesuffix("s")),
    )
    if (
        known is None
        or not 1e-12 < across < 1e12
        or not abs(down / across - 1) <= _SQUARE_TOLERANCE
    ):
        return None
    return PixelSize(float(f"{math.sqrt(across * down):.7g}"), known)


def _seconds(value: Any, unit: object) -> float | None:
    seconds = float(value or 0) * _SECONDS.get(str(unit), 1)
    return seconds if 1e-6 <= seconds < 1e9 else None
