"""Near-OOD pictures: the class's own images, cropped or inpainted so that the class is gone."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from everseg_cascade.networks.geometry import Geometry
from everseg_core.arrays import Bools, Bytes
from everseg_core.media.photo import Photo, naming
from everseg_training.training_set import Positive, Target

_MARGIN = 0.03
"""Kept clear around the class, as a share of the picture's longer side."""
_CROP_SIDES = (0.8, 0.65, 0.5, 0.4, 0.3)
_MAX_FILLED = 0.9


@dataclass(frozen=True, eq=False)
class Picture:
    image: Image.Image
    target: Target | None
    """None where the class is gone."""


def near_ood(
    example: Positive, geometry: Geometry, patches: int, rng: np.random.Generator, *, control: bool
) -> Iterator[Picture]:
    """The image with the class inpainted, and a crop that misses the class, where there is room.

    `control` adds a positive that is inpainted elsewhere, so that neither inpainting nor a small
    size tells positives from negatives.
    """
    assert example.read_target is not None
    with naming(example.image):
        pixels = geometry.decode(Photo.from_path(example.image), patches)
    full = example.read_target()
    target = Target(_shrunk(full.mask, pixels), _shrunk(full.void, pixels))
    near = _grown(target.mask, round(_MARGIN * max(target.mask.shape)))
    if near.mean() > _MAX_FILLED:
        return
    if control:
        elsewhere = np.roll(near, [side // 2 for side in near.shape], (0, 1)) & ~near
        yield Picture(_filled(pixels, elsewhere), target)
    yield Picture(_filled(pixels, near), None)
    if (box := _clear_box(near, rng)) is not None:
        yield Picture(Image.fromarray(pixels).crop(box), None)


def _shrunk(mask: Bools, pixels: Bytes) -> Bools:
    """The mask at the size of `pixels`, keeping even its smallest parts."""
    size = pixels.shape[1], pixels.shape[0]
    shares = Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BOX)
    return np.asarray(shares) > 0


def _grown(mask: Bools, radius: int) -> Bools:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), disc), bool)


def _filled(pixels: Bytes, hole: Bools) -> Image.Image:
    return Image.fromarray(cv2.inpaint(pixels, hole.astype(np.uint8), 2, cv2.INPAINT_TELEA))


def _clear_box(avoid: Bools, rng: np.random.Generator) -> tuple[int, int, int, int] | None:
    """One of the largest boxes of the picture's shape that hold nothing of `avoid`."""
    sums = cv2.integral(avoid.astype(np.uint8))
    for side in _CROP_SIDES:
        rows, columns = (max(round(side * length), 1) for length in avoid.shape)
        strips = sums[rows:] - sums[:-rows]
        corners = np.argwhere(strips[:, columns:] == strips[:, :-columns])
        if len(corners):
            top, left = rng.choice(corners).tolist()
            return left, top, left + columns, top + rows
    return None
