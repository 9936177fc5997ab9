"""Storing each example's reading settings, so that it always decodes the same way."""

from contextlib import suppress

from everseg_core.errors import Error
from everseg_core.media import tiff
from everseg_core.media.photo import Photo
from everseg_core.media.stamps import AS_IT_IS, stamped
from everseg_core.options import Reading
from everseg_registry.examples.model import StoredExample


def reading_to_keep(photo: Photo) -> Reading | None:
    """The reading to store. It lists the channels, unless the photo is plain grey or colour."""
    reading = photo.reading
    if not (photo.is_plain or reading.channels):
        reading = reading.over(Reading.checked(channels=[one.number for one in photo.channels]))
    return None if reading.is_default else reading


def as_kept(data: bytes, example: StoredExample) -> bytes:
    """The photo's file, stamped with the example's reading."""
    return stamped(data, example.reading or _first_channels(data))


def _first_channels(data: bytes) -> Reading:
    """The reading before format 4: a multi-channel TIFF's first channel, or first three."""
    with suppress(Error):
        bands = Photo.from_bytes(data).bands if data.startswith(tiff.SIGNATURES) else None
        if bands and not bands.is_plain(bands.default or ()):
            is_colour = not bands.are_planes and len(bands.names) - (bands.alpha is not None) >= 3
            return Reading.checked(channels=[1, 2, 3] if is_colour else [1])
        if bands and bands.is_array and bands.space == "RGB" and bands.alpha is not None:
            return Reading.checked(channels=[1, 2, 3])
    return AS_IT_IS
