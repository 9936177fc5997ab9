import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from everseg_core.media.metadata import without_metadata
from everseg_core.media.photo import Photo
from tests.core.media.test_photo import PICTURE

SECRET = b"52 Example Street"


def tagged(picture, kind, orientation=1, **settings):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, SECRET.decode()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = SECRET
    picture.save(file := io.BytesIO(), kind, exif=exif.tobytes(), **settings)
    return file.getvalue()


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("mode", "kind", "settings"),
    [
        ("RGB", "JPEG", {"comment": SECRET, "xmp": SECRET, "restart_marker_rows": 1}),
        ("CMYK", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [PICTURE]}),
        ("P", "PNG", {"transparency": 3}),
        ("I;16", "PNG", {}),
        ("RGB", "WEBP", {"xmp": SECRET}),
        ("RGB", "TIFF", {}),
        ("RGB", "AVIF", {}),
    ],
)
def test_the_upright_pixels_stay_and_nothing_else(mode, kind, settings, orientation):
    picture = PICTURE.convert("L" if mode == "I;16" else mode).convert(mode)
    data = tagged(picture, kind, orientation, **settings)
    photo = Photo.from_bytes(data + SECRET * (kind in {"JPEG", "PNG"}))
    bare = Photo.from_bytes(without_metadata(photo))
    assert SECRET in data and SECRET not in bare.data
    assert np.array_equal(bare.decode(), photo.decode())
    assert kind not in {"JPEG", "PNG"} or np.array_equal(bare.samples(), photo.samples())
