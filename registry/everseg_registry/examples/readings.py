"""An example is always read as it was when it was kept."""

from contextlib import suppress

from everseg_core.errors import Error
from everseg_core.media import tiff
from everseg_core.media.photo import Photo
from everseg_core.media.stamps import AS_IT_IS, stamped
from everseg_core.options import Reading
from everseg_registry.examples.model import StoredExample


def reading_to_keep(photo: Photo) -> Reading | None:
    """It names the channels of any file that has a choice of them."""
    reading = photo.reading
    if not (photo.is_plain or reading.channels):
        reading = reading.over(Reading.checked(channels=[one.number for one in photo.channels]))
    return None if reading.is_default else reading


def as_kept(data: bytes, example: StoredExample) -> bytes:
    """The photo's file, stamped with the example's reading."""
    return stamped(data, example.reading or _first_channels(data))


def _first_channels(data: bytes) -> Reading:
    """Before format 4, a TIFF of several channels was read for its first, or its first three."""
    with suppress(Error):
        bands = Photo.from_bytes(data).bands if data.startswith(tiff.SIGNATURES) else None
        if bands and not bands.is_plain(bands.default or ()):
            is_colour = not bands.are_planes and len(bands.names) - (bands.alpha is not None) >= 3
            return Reading.checked(channels=[1, 2, 3] if is_colour else [1])
        if bands and bands.is_array and bands.space == "RGB" and bands.alpha is not None:
            return Reading.checked(channels=[1, 2, 3])
    return AS_IT_IS
