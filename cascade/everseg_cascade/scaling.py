"""Deciding whether a photo far larger than a class's examples is a wider or a sharper view.

A wider view matches the examples pixel for pixel. A sharper view matches them once it is shrunk.
Two probes vote: the photo's spectrum, and the backbone's features of the photo and of two crops.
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

_MIN_SHARPER_RATIO = 1.75
"""The smallest ratio of sides at which a photo may be a sharper view."""
_LOG_TOLERANCE = 0.03
"""Two sizes, or two aspects, count as equal if their logarithms differ by less than this."""
_MARGIN = 0.06
"""The summed votes must favour a sharper view by more than this."""
_DECISIVE_VOTE = 0.25
"""A spectrum vote this large decides alone, since the backbone's is hardly ever larger."""
_CROP_CENTRES = (1 / 3, 2 / 3)
"""The centres of the crops, as shares of the diagonal."""


class ScaleProbe:
    """Estimates one photo's scale for each class. Classes share the crops that they both need."""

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
        """The photo's scale relative to the examples: 1, unless it is clearly a sharper view."""
        if (scale := sharper_by(self._size, head.sizes)) == 1:
            return 1
        as_it_is, shrunk = (
            np.linalg.norm(head.spectra - spectrum(self._image(), by), axis=2).min(0).mean()
            for by in (1, scale)
        )
        if abs(votes := float(as_it_is - shrunk)) < _DECISIVE_VOTE:
            crops = [router.likeness(self._crop(scale, place)) for place in _CROP_CENTRES]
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
    """The ratio of the photo's resolution to the examples', or 1 unless it is far higher."""

    def ratio(example: Size) -> float:
        return math.sqrt(math.prod(size) / math.prod(example))

    def misfit(example: Size) -> float:
        return abs(math.log(max(size) / min(size) * min(example) / max(example)))

    # Examples with the same aspect probably come from the same camera.
    alike = [one for one in examples if misfit(one) < _LOG_TOLERANCE]
    if any(abs(math.log(ratio(one))) < _LOG_TOLERANCE for one in alike):
        return 1
    scale = statistics.median_high(map(ratio, alike or examples))
    return round(scale, 2) if scale >= _MIN_SHARPER_RATIO else 1
