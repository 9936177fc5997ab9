"""Reading a video as upright frames with the file's own times, reporting each lost frame."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from everseg_core.errors import UnsupportedError
from everseg_core.media import photo
from everseg_core.media.photo import DEFAULT_LIMITS, Limits, Photo

SUFFIXES = frozenset(
    [".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".m2t", ".m2ts"]
    + [".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"]
    + [".mxf", ".ogv", ".qt", ".tod", ".ts", ".vob", ".webm", ".wmv", ".y4m"]
    + [".264", ".265", ".h264", ".h265", ".hevc"]
)
_SIGNATURE = re.compile(
    rb"....ftyp(?!avi[fs]|hei|hev|m[is]f1|crx)"  # MP4 and QuickTime, but not their still images
    rb"|\x1aE\xdf\xa3|RIFF....AVI |FLV\x01|0&\xb2u|\0\0\x01\xba"  # Matroska, AVI, FLV, ASF, MPEG
    rb"|(G.{187}){3}|(....G.{187}){3}",  # transport streams
    re.DOTALL,
)


@dataclass(frozen=True)
class Frame:
    index: int
    """Counted from 0, including damaged frames."""
    seconds: float
    """The time from the start of the video."""
    duration: float = 0
    """How long the frame is shown, in seconds, at the video's usual rate."""
    pixel_aspect: float = 1
    """Width over height of one pixel of the upright frame."""
    photo: Photo | None = field(default=None, repr=False)
    """None for a frame that is damaged."""
    speed: float = 1
    """Playback speed over capture speed. Above 1 for a time-lapse."""


def is_video(path: Path) -> bool:
    """Decide by the suffix, or by the first bytes if the suffix is not an image's or a video's."""
    if (suffix := path.suffix.lower()) in SUFFIXES or suffix in photo.SUFFIXES:
        return suffix in SUFFIXES
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return _SIGNATURE.match(file.read(io.DEFAULT_BUFFER_SIZE)) is not None
    return False


def read_frames(path: Path, stride: int = 1, limits: Limits = DEFAULT_LIMITS) -> Iterator[Frame]:
    """Every `stride`th frame, and every damaged one.

    A truncated file raises after its last frame. Errors omit the file's name.
    """
    if find_spec("av") is None:
        raise UnsupportedError("reading a video needs PyAV, which the `serve` image leaves out")
    from everseg_core.media.demuxing import frames_of

    return frames_of(path, stride, limits)
