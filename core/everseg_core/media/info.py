"""A summary of an image file, to help a user choose its channels."""

from pydantic import ConfigDict

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.media.bands import Channel
from everseg_core.media.photo import Photo


class PhotoInfo(ImmutableModel):
    """An image's size and channels. For a stack, they describe the first page."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    width: int
    height: int
    pages: int
    channels: list[Channel]
    """Every channel of the file, in the order of `intensity_mean`."""
    shown: list[int]
    """The numbers of the channels that the networks see. Empty if the caller must choose."""
    is_plain: bool
    """Whether the shown channels are all of an ordinary grey or colour photo."""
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
