"""The typed answers. The routes send them as JSON; the Python API and the client return them."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import ConfigDict, Field, PrivateAttr

from everseg_cascade.arrays import Bools
from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.names import DEFAULT_LAYER, name_key
from everseg_cascade.errors import ParameterError
from everseg_cascade.images import drawing
from everseg_cascade.images.photo import Photo
from everseg_cascade.masks.rle import Rle


class Segment(ImmutableModel):
    """All the pixels of one class."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    label: str
    id: int
    layer: str
    score: float
    """The class's frozen router output, from 0 to 1."""
    confidence: float
    """The release's judgement, after arbitration."""
    area: int
    bbox: tuple[int, int, int, int]
    """x, y, width, height."""
    rle: Rle = Field(alias="mask", repr=False)

    @property
    def mask(self) -> Bools:
        """(height, width), at the size of the upright image."""
        return self.rle.decode()


class Segmentation(ImmutableModel):
    """The classes found in an image, by falling confidence."""

    release: int
    width: int
    height: int
    routed: list[str]
    segments: list[Segment]
    _photo: Photo | None = PrivateAttr(default=None)

    def of(self, photo: Photo) -> "Segmentation":
        """Remember the photo that this answers, for `overlay`."""
        self._photo = photo
        return self

    def label_map(self, layer: str = DEFAULT_LAYER) -> NDArray[np.uint16]:
        """(height, width): the class ids of one layer, with 0 for the background."""
        labels = np.zeros((self.height, self.width), np.uint16)
        for segment in reversed(self.segments):
            if name_key(segment.layer) == name_key(layer):
                labels[segment.mask] = segment.id
        return labels

    def overlay(self) -> Image.Image:
        """The photo with its masks and their names drawn on it."""
        if self._photo is None:
            raise ParameterError("this answer was read from JSON, and has no photo to draw on")
        largest_first = sorted(self.segments, key=lambda segment: -segment.area)
        masks = ((segment.label, segment.id, segment.mask) for segment in largest_first)
        return drawing.overlay(self._photo.decode(), masks)

    def _repr_png_(self) -> bytes | None:
        return None if self._photo is None else drawing.png(self.overlay())


class Tag(ImmutableModel):
    label: str
    score: float
    confidence: float
    present: bool
    heatmap: list[list[float]] | None = Field(
        default=None, exclude_if=lambda rows: rows is None, repr=False
    )
    """With `explain`: rows of values from 0 to 1 that span the image, at most 16 a side."""


class Tags(ImmutableModel):
    """Classes by falling confidence."""

    release: int
    tags: list[Tag]
