"""Videos: their frames in, and an overlay video out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from everseg_cascade.errors import ParameterError, UnreadableError

_SUFFIXES = frozenset([".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"])
_DEFAULT_RATE = 25
_MIN_SHARE_READ = 0.9
"""Of the frames that a file claims, since some containers only estimate that number."""


@dataclass(frozen=True)
class Frame:
    index: int
    seconds: float
    rate: float
    """Frames a second, after the stride."""
    image: bytes = field(repr=False)
    """As a BMP file."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_frames(path: Path, stride: int) -> Iterator[Frame]:
    """Every `stride`th, upright. Raises after the last good one, if the file is cut short."""
    import cv2

    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        rate, index = capture.get(cv2.CAP_PROP_FPS), 0
        rate = rate if 0 < rate < 1000 else _DEFAULT_RATE
        while capture.grab():
            if index % stride == 0:
                seconds = round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)
                is_read, pixels = capture.retrieve()
                if not is_read:
                    break
                yield Frame(
                    index, seconds, rate / stride, cv2.imencode(".bmp", pixels)[1].tobytes()
                )
            index += 1
        if not index:
            raise UnreadableError("not a video that can be read, or it has no frames")
        if index < _MIN_SHARE_READ * (claimed := capture.get(cv2.CAP_PROP_FRAME_COUNT)):
            raise UnreadableError(f"the video ends after {index} of its {claimed:.0f} frames")
    finally:
        capture.release()


class VideoWriter:
    """Writes one MP4 file at a time: a frame for another path ends the one before."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: Any = None

    def write(self, path: Path, image: Image.Image, rate: float) -> None:
        import cv2

        if path != self._path:
            self.close()
            path.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._path, self._file = (
                path,
                cv2.VideoWriter(str(path.absolute()), codec, rate, image.size),
            )
            if not self._file.isOpened():
                raise ParameterError(f"{path}: the video cannot be written")
        self._file.write(np.asarray(image)[..., ::-1])

    def close(self) -> None:
        if self._file is not None:
            self._file.release()
        self._path = self._file = None
