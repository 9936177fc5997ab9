"""How large an image may be."""

from dataclasses import dataclass
from typing import NamedTuple

from everseg_core.errors import TooLargeError


class Size(NamedTuple):
    """An image's size in pixels, width first as in Pillow."""

    width: int
    height: int


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 64 * 2**20
    max_pixels: int = 120_000_000
    max_side: int = 65_535
    """JPEG's own limit. A longer strip costs much more than its pixel count suggests."""


DEFAULT_LIMITS = Limits()


def check_length(length: int, limits: Limits) -> None:
    if length > limits.max_bytes:
        raise TooLargeError(f"the image is over the limit of {limits.max_bytes / 2**20:g} MiB")


def check_pixels(size: Size, limits: Limits) -> None:
    if size.width * size.height > limits.max_pixels:
        raise TooLargeError(
            f"the image is {size.width}x{size.height}; "
            f"the limit is {limits.max_pixels / 1e6:g} megapixels"
        )
    if max(size) > limits.max_side:
        raise TooLargeError(
            f"the image is {size.width}x{size.height}; "
            f"the limit is {limits.max_side:,} pixels a side"
        )
