"""The photos that are sent."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from everseg_datasets import list_images

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


def validation_photos(voc: Path, count: int) -> list[bytes]:
    """Spread evenly over VOC's validation split. Without VOC, the few in this repository."""
    if voc.is_dir():
        names = (voc / "ImageSets" / "Segmentation" / "val.txt").read_text().split()
        files = [voc / "JPEGImages" / f"{name}.jpg" for name in names]
    else:
        files = list_images(ROOT / "training" / "everseg_training" / "networks" / "photos")
    return [files[index * len(files) // count].read_bytes() for index in range(count)]


def as_12_megapixels(photo: bytes) -> bytes:
    """Enlarged, with grain, which makes it as large and as slow to decode as a phone's."""
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    size = (4000, 3000) if image.width >= image.height else (3000, 4000)
    pixels = np.array(image.resize(size, Image.Resampling.BICUBIC), np.int16)
    pixels += np.random.default_rng(0).integers(-7, 8, (*pixels.shape[:2], 1), np.int16)
    buffer = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
