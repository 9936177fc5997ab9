"""Writing a label map as a GeoTIFF with its photo's georeferencing."""

import io

import numpy as np
from PIL import Image
from tifffile import imwrite

from everseg_core.media import tiff
from everseg_core.media.photo import Photo, upright

_UNDO = {6: 8, 8: 6}
"""The inverse of each EXIF orientation that is not its own inverse."""


def georeferenced(labels: Image.Image, photo: Photo) -> bytes | None:
    """`labels` as a GeoTIFF, or None unless `photo` is one."""
    if not (photo.page and photo.page.layout and photo.bands.is_map):
        return None
    with tiff.opened(io.BytesIO(photo.data)) as file:
        found = map(tiff.directory_at(file, photo.page.layout.directory).tags.get, tiff.MAP_TAGS)
        tags = [tag.astuple() for tag in found if tag is not None]
        order = file.byteorder
    # Georeferencing applies to the pixels as stored, before rotation.
    stored = upright(labels, _UNDO.get(photo.orientation, photo.orientation))
    palette, buffer = stored.getpalette(), io.BytesIO()
    imwrite(
        buffer,
        np.asarray(stored),
        byteorder=order,
        photometric="palette" if palette else "minisblack",
        colormap=np.array(palette, np.uint16).reshape(-1, 3).T * 257 if palette else None,
        compression="zlib",
        metadata=None,
        extratags=tags,
    )
    return buffer.getvalue()
