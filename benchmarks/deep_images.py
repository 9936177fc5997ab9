"""What a class of nuclei counts in 16-bit files, made from 8-bit photos as cameras would save them.

    python benchmarks/deep_images.py DATA --registry DIR [--split val] [--photos N]

The registry has the class "nucleus". Each row is one way to save the dark-field photos, and gives
the mean error of the counts against the labels. Empty fields are made up, of noise and mottle.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile
from harness.report import machine, show
from numpy.typing import NDArray

import everseg
from everseg_core.media.photo import Photo
from everseg_datasets import open_dataset

Values = NDArray[np.float64]
_SIDE = 256
_RANDOM = np.random.default_rng(0)


def mottle(size: float) -> Values:
    """Of deviation 1."""
    blurred = cv2.GaussianBlur(_RANDOM.normal(size=(_SIDE, _SIDE)), (0, 0), size)
    return blurred / blurred.std()


def camera(grey: Values, offset: float = 100) -> Values:
    return 6 * grey + offset + _RANDOM.normal(0, 4, grey.shape)


def with_speck(values: Values) -> Values:
    values[20:26, 20:26] = 65_535
    return values


def tiff(values: Values, dtype: type = np.uint16) -> bytes:
    axes = {"axes": "CYX"[-values.ndim :]}
    tifffile.imwrite(file := io.BytesIO(), values.clip(0).astype(dtype), imagej=True, metadata=axes)
    return file.getvalue()


ROWS: dict[str, Callable[[Values], bytes]] = {
    "8 bits": lambda grey: tiff(grey, np.uint8),
    "16 bits": lambda grey: tiff(camera(grey)),
    "an offset of 500": lambda grey: tiff(camera(grey, 500)),
    "a bright speck": lambda grey: tiff(with_speck(camera(grey))),
    "haze": lambda grey: tiff(camera(grey + 0.02 * grey.max() * mottle(12))),
    "beside an empty channel": lambda grey: tiff(np.stack([camera(0 * grey), camera(grey)])),
}


def empty_fields() -> Iterator[Values]:
    distance = np.hypot(*np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j])
    for level, noise in ((100, 2), (200, 4), (600, 10), (2000, 30)):
        for mottled, vignette in ((0, 0), (0.5, 0), (1, 0), (0.5, 5)):
            grain = _RANDOM.normal(size=distance.shape)
            yield level + noise * (grain + mottled * mottle(3) - vignette * distance**2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--registry", type=Path, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--photos", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    model = everseg.open(given.registry)
    with open_dataset(given.data / "small" / "nuclei", split=given.split) as dataset:
        photos = [
            (grey, len(one.read_instances()))
            for one in dataset.samples
            if (grey := np.asarray(Photo.from_path(one.image).decode().convert("L"), float)).shape
            == (_SIDE, _SIDE)
            and np.median(grey) < 64
        ][: given.photos]
    report = {"machine": machine(), "photos": len(photos), "count_error_percent": {}}
    for row, save in ROWS.items():
        counts = [
            len(model.instances(save(grey), classes="nucleus").instances) for grey, _ in photos
        ]
        errors = [abs(count / true - 1) for count, (_, true) in zip(counts, photos, strict=True)]
        report["count_error_percent"][row] = round(100 * float(np.mean(errors)), 1)
    empty = [model.instances(tiff(values), classes="nucleus") for values in empty_fields()]
    report["empty_fields"] = {
        "fields": len(empty),
        "nuclei": sum(len(one.instances) for one in empty),
        "unchecked": sum(bool(one.unchecked) for one in empty),
    }
    show(report, given.json)


if __name__ == "__main__":
    main()
