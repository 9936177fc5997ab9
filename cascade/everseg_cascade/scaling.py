"""Is a photo far larger than a class's examples a wider view, or a sharper one?

If it is wider, it is like the examples pixel for pixel. If sharper, it is like them once shrunk.
Two probes vote: the photo's spectrum, and the backbone's view of it and of some crops.
"""

import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from everseg_cascade.features import Features
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.heads.spectrum import spectrum
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_core.media.photo import Size

_FAR_LARGER = 1.75
"""Along a side."""
_SAME = 0.03
"""The logarithms of two sizes, or of two aspects, that differ by less are the same."""
_MARGIN = 0.06
"""By how much the votes together must favour a sharper view."""
_DECISIVE = 0.25
"""The backbone's vote is hardly ever larger, so it is not asked."""
_PLACES = (1 / 3, 2 / 3)
"""The middles of the crops, along the diagonal."""


class ScaleProbe:
    """For one photo. Classes that would look at the same crops share them."""

    def __init__(
        self,
        whole: Callable[[], Features],
        size: Size,
        image: Callable[[], Image.Image],
        encode: Callable[[Image.Image], Features],
    ) -> None:
        self._whole, self._size, self._image, self._encode = whole, size, image, encode
        self._crops: dict[tuple[float, float], Features] = {}

    def scale(self, head: PixelHead, router: PrototypeRouter) -> float:
        """1, unless the photo is clearly a sharper view."""
        if (scale := sharper_by(self._size, head.sizes)) == 1:
            return 1
        as_it_is, shrunk = (
            np.linalg.norm(head.spectra - spectrum(self._image(), by), axis=2).min(0).mean()
            for by in (1, scale)
        )
        if abs(votes := float(as_it_is - shrunk)) < _DECISIVE:
            crops = [router.likeness(self._crop(scale, place)) for place in _PLACES]
            votes += router.likeness(self._whole()) - statistics.mean(crops)
        return scale if votes > _MARGIN else 1

    def _crop(self, scale: float, place: float) -> Features:
        if (scale, place) not in self._crops:
            sides = np.maximum(np.divide(self._size, scale), 1)
            corner = place * np.array(self._size) - sides / 2
            left, top, right, bottom = np.round([*corner, *(corner + sides)]).tolist()
            self._crops[scale, place] = self._encode(self._image().crop((left, top, right, bottom)))
        return self._crops[scale, place]


def sharper_by(size: Size, examples: Sequence[Size]) -> float:
    """The scale that a photo would have as a sharper example. 1 if it is not far larger."""

    def ratio(example: Size) -> float:
        return math.sqrt(math.prod(size) / math.prod(example))

    def misfit(example: Size) -> float:
        return abs(math.log(max(size) / min(size) * min(example) / max(example)))

    # Examples of its shape are likely to be from its camera.
    alike = [one for one in examples if misfit(one) < _SAME]
    if any(abs(math.log(ratio(one))) < _SAME for one in alike):
        return 1
    scale = statistics.median_high(map(ratio, alike or examples))
    return round(scale, 2) if scale >= _FAR_LARGER else 1
