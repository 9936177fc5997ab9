"""What a file holds, for whoever is about to choose its channels."""

from pydantic import ConfigDict

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.media.bands import Channel
from everseg_core.media.photo import Photo


class PhotoInfo(ImmutableModel):
    """Of a stack, all but `pages` describes the first page."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    width: int
    height: int
    pages: int
    channels: list[Channel]
    """All of them, in the order of `intensity_mean`."""
    shown: list[int]
    """The numbers of those that the networks see. Empty where `channels` must choose."""
    is_plain: bool
    """Whether that is all of an ordinary photo, in grey or in colour."""
    pixel_size: float | None
    unit: str | None

    @classmethod
    def of(cls, photo: Photo) -> "PhotoInfo":
        try:
            shown = photo.verify_channels()
        except ParameterError:
            shown = ()
        side, unit = photo.pixel_size or (None, None)
        return cls(
            width=photo.size.width,
            height=photo.size.height,
            pages=photo.pages,
            channels=list(photo.bands.channels),
            shown=[index + 1 for index in shown],
            is_plain=photo.bands.is_plain(shown),
            pixel_size=side,
            unit=unit,
        )
