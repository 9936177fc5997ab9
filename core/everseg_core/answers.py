"""The typed answers. The routes send them as JSON; the Python API and the client return them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import ConfigDict, Field, PrivateAttr

from everseg_core.arrays import Bools
from everseg_core.base_model import ImmutableModel
from everseg_core.drawing import pictures
from everseg_core.errors import ParameterError
from everseg_core.masks.rle import Rle
from everseg_core.media.bands import Channel
from everseg_core.media.photo import Photo, Size
from everseg_core.names import DEFAULT_LAYER, name_key


class _Masked(ImmutableModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    if TYPE_CHECKING:
        rle: Rle  # Declared by each subclass, so that the long mask comes late in the JSON.

    @property
    def mask(self) -> Bools:
        """(height, width), at the size of the upright image."""
        return self.rle.decode()


class Measures(ImmutableModel):
    """Measurements as scikit-image's `regionprops` defines them, in pixels or scaled units."""

    area: float
    centroid: tuple[float, float]
    """Row, then column. The first pixel's centre is 0, 0."""
    perimeter: float
    axis_major_length: float
    axis_minor_length: float
    intensity_mean: list[float | None]
    """The mean of the file's raw values in each channel. Null where the mask covers no data."""
    skeleton_length: float
    """Along the centre line and all its branches."""
    max_width: float
    """The diameter of the largest disc that fits inside."""


class Segment(_Masked):
    """All the pixels of one class."""

    label: str
    id: int
    layer: str
    score: float
    """The class's frozen router output, from 0 to 1."""
    confidence: float
    """The class's confidence after arbitration, from 0 to 1."""
    scale: float | None = Field(default=None, exclude_if=lambda given: given is None)
    """For a pixel head: the assumed size of objects, relative to those in its examples."""
    area: int
    bbox: tuple[int, int, int, int]
    """x, y, width, height."""
    measures: Measures | None = Field(default=None, exclude_if=lambda given: given is None)
    """Set only when `measure` or `pixel_size` is given."""
    rle: Rle = Field(alias="mask", repr=False)


class Instance(_Masked):
    """One object."""

    label: str
    id: int
    """The id of the object's class."""
    layer: str
    confidence: float
    """The class's confidence times the predicted IoU of this mask."""
    track: int | None = Field(default=None, exclude_if=lambda given: given is None)
    """In a tracked video, the object's id, which it keeps from frame to frame."""
    scale: float | None = Field(default=None, exclude_if=lambda given: given is None)
    """For a pixel head: the assumed size of objects, relative to those in its examples."""
    area: int
    bbox: tuple[int, int, int, int]
    measures: Measures | None = Field(default=None, exclude_if=lambda given: given is None)
    """Set only when `measure` or `pixel_size` is given."""
    rle: Rle = Field(alias="mask", repr=False)
    polygons: list[list[float]] = Field(repr=False)
    """COCO polygons, slightly simplified: one for each connected part, as x, y, x, y ..."""


MaskRegion = Segment | Instance


class Answer(ImmutableModel):
    release: int
    pages: int | None = Field(default=None, exclude_if=lambda given: given is None)
    """The page count, if a server was sent a TIFF stack. Only the first page is answered."""
    other_channels: dict[str, list[Channel]] = Field(default={}, exclude_if=lambda given: not given)
    """The classes that were learned from other channels than this photo shows, and which."""
    _file: str | None = PrivateAttr(default=None)
    _position: Mapping[str, Any] = PrivateAttr(default={})

    @property
    def file(self) -> str | None:
        """In a stream of answers, the file that this one is for. A frame or page is `file#N`."""
        return self._file

    @property
    def frame(self) -> int | None:
        """The frame's index in its video, from 0."""
        return self._position.get("frame")

    @property
    def seconds(self) -> float | None:
        """The frame's time from the start of its video."""
        return self._position.get("seconds")

    @property
    def page(self) -> int | None:
        """The page's index in its TIFF, from 0."""
        return self._position.get("page")

    def for_file(self, file: str | None, position: Mapping[str, Any] | None = None) -> Self:
        self._file, self._position = file, position or {}
        return self


class MaskAnswer(Answer):
    """What the answers with masks have in common."""

    width: int
    height: int
    truncated: list[str] = []
    """The classes that hit a limit, so objects may be missing, merged or roughly outlined."""
    unchecked: list[str] = []
    """The classes that were skipped because they only run on another kind of photo."""
    scales: dict[str, float] = Field(default={}, exclude_if=lambda given: not given)
    """The `scale` at which each pixel head ran, by class, even if it found nothing."""
    unit: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """The unit of the `measures`, if the file's own pixel size scaled them."""
    pixel_size: float | None = Field(default=None, exclude_if=lambda given: given is None)
    """The side of a pixel, in `unit`."""
    _photo: Photo | None = PrivateAttr(default=None)

    @property
    @abstractmethod
    def regions(self) -> Sequence[MaskRegion]: ...

    def of(self, photo: Photo | Size) -> Self:
        """Remember the photo that this answers, for `overlay`."""
        self._photo = photo if isinstance(photo, Photo) else None
        return self

    def label_map(self, layer: str = DEFAULT_LAYER) -> NDArray[np.uint16]:
        """(height, width): the class ids of one layer, with 0 for the background."""
        labels = np.zeros((self.height, self.width), np.uint16)
        for region in reversed(self.regions):
            if name_key(region.layer) == name_key(layer):
                crop = region.rle.crop()
                labels[crop.window][crop.mask] = region.id
        return labels

    def overlay(self) -> Image.Image:
        """Draw the masks on the photo, with a legend for instances or small masks."""
        from everseg_core.drawing.overlay import OverlayShape, overlay

        shapes = [
            OverlayShape(one.label, one.id, one.rle.crop(), getattr(one, "track", None))
            for one in self.regions
        ]
        counted = isinstance(self, Instances)
        return overlay(self._image(), shapes, counted=counted, truncated=self.truncated)

    def cutout(self) -> Image.Image:
        """The photo in RGBA, transparent outside the masks."""
        masks = [region.rle for region in self.regions]
        return pictures.cutout(self._image(), [Rle.union(masks).decode()] if masks else [])

    def to_supervision(self) -> Any:
        """Convert to `supervision.Detections`. Needs the supervision package."""
        regions, shape = self.regions, (-1, self.height, self.width)
        boxes = np.array([region.bbox for region in regions], np.float32).reshape(-1, 4)
        return import_module("supervision").Detections(
            xyxy=np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            mask=np.array([region.mask for region in regions], bool).reshape(shape),
            confidence=np.array([region.confidence for region in regions], np.float32),
            class_id=np.array([region.id for region in regions], int),
            data={"class_name": np.array([region.label for region in regions], str)},
        )

    def _image(self) -> Image.Image:
        if self._photo is None:
            raise ParameterError("this answer was read from JSON, and has no photo to draw on")
        return self._photo.decode()

    def _repr_png_(self) -> bytes | None:
        return None if self._photo is None else pictures.png(self.overlay())


class Segmentation(MaskAnswer):
    """The classes found in an image, by falling confidence."""

    routed: list[str]
    segments: list[Segment]

    @property
    def regions(self) -> Sequence[MaskRegion]:
        return self.segments


class Instances(MaskAnswer):
    """The objects found in an image, by falling confidence."""

    counts: dict[str, int]
    """The number of objects of each label."""
    instances: list[Instance]
    doubtful: list[Instance] | None = Field(
        default=None, exclude_if=lambda given: given is None, repr=False
    )
    """With `doubtful`: the objects below `min_confidence`, which are not counted."""

    @property
    def regions(self) -> Sequence[MaskRegion]:
        return self.instances

    def object_map(self) -> NDArray[np.uint16] | NDArray[np.uint32]:
        """(height, width): each object's place in `instances`, from 1, with 0 for the background.

        It has 16 bits unless the numbers need more. Where objects overlap, the smaller is on top.
        """
        kind = np.uint16 if len(self.instances) < 2**16 else np.uint32
        numbers = np.zeros((self.height, self.width), kind)
        for number, one in sorted(enumerate(self.instances, 1), key=lambda pair: -pair[1].area):
            crop = one.rle.crop()
            numbers[crop.window][crop.mask] = number
        return numbers


class PromptedMask(_Masked):
    rle: Rle = Field(alias="mask", repr=False)
    quality: float
    """The refiner's estimate of the mask's IoU, from 0 to 1, lowered if it misses the prompt."""


class PromptedMasks(Answer):
    """The candidate masks for a prompt, best first."""

    masks: list[PromptedMask]


class Tag(ImmutableModel):
    label: str
    score: float
    confidence: float
    present: bool
    heatmap: list[list[float]] | None = Field(
        default=None, exclude_if=lambda rows: rows is None, repr=False
    )
    """With `explain`: rows of values from 0 to 1 that span the image, at most 16 a side."""


class Tags(Answer):
    """Classes by falling confidence."""

    tags: list[Tag]
    truncated: list[str] = []
    """Routed classes whose adapters did not run, because the limit on adapters was reached."""
    unchecked: list[str] = []
    """The classes that were skipped because they only run on another kind of photo."""
