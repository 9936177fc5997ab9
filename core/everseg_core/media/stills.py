"""Extracting a video's frames as training photos, without near-duplicates."""

import io
import logging
from collections import deque
from pathlib import Path

from everseg_core.media.photo import Photo
from everseg_core.media.repeats import PerceptualHash, perceptual_hash, repeats
from everseg_core.media.video import read_frames
from everseg_core.names import file_stem

_NEW_AT_ONCE = 0.1
"""The share of a frame that must differ from any frame kept in the last `_MOMENT_SECONDS`."""
_MOMENT_SECONDS = 0.5
_REMEMBERED = 200

logger = logging.getLogger(__name__)


class Repeats:
    """Detects near-duplicate frames within one video."""

    def __init__(self) -> None:
        self._kept: deque[tuple[float, PerceptualHash]] = deque(maxlen=_REMEMBERED)

    def is_new(self, photo: Photo, seconds: float) -> bool:
        """Whether the frame differs from those kept so far. A new frame is kept."""
        cells = perceptual_hash(photo)
        for then, kept in reversed(self._kept):
            if repeats(cells, kept, _NEW_AT_ONCE if seconds - then < _MOMENT_SECONDS else None):
                return False
        self._kept.append((seconds, cells))
        return True


def write_stills(video: Path, folder: Path, most: int) -> list[Path]:
    """Write at most `most` distinct frames as JPEGs, spread evenly over the video."""
    earlier, paths, step, count = Repeats(), list[Path](), 1, 0
    for frame in read_frames(video):
        if frame.photo is None:
            logger.warning("%r: frame %d is damaged, and was left out", video.name, frame.index)
        elif earlier.is_new(frame.photo, frame.seconds):
            if count % step == 0:
                paths.append(folder / f"{file_stem(video.stem)}-{frame.index:06}.jpg")
                paths[-1].write_bytes(jpeg(frame.photo))
            count += 1
            if len(paths) > most:
                for path in paths[1::2]:
                    path.unlink()
                paths, step = paths[::2], 2 * step
    return paths


def jpeg(photo: Photo) -> bytes:
    """Encode a frame as the JPEG that is stored for it."""
    buffer = io.BytesIO()
    photo.decode().save(buffer, "JPEG", quality=95)
    return buffer.getvalue()
