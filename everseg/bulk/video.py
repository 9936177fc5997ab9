"""An overlay as a video that browsers play: VP9 in MP4, each frame at its own time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from everseg_core.errors import ParameterError
from everseg_core.media.video import Frame

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import OutputContainer

_TICK = Fraction(1, 90_000)
_CODEC = "libvpx-vp9"
"""Not H.264: PyAV's encoder for that is under the GPL."""
_QUICK = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "28", "b": "0"}
_BT709 = _LIMITED_RANGE = 1

AddFrame = Callable[[Image.Image, Frame], None]


@contextmanager
def video_file(path: Path, first: Frame) -> Iterator[AddFrame]:
    """Yield a function that adds a frame, resized to the display size of `first`."""
    import av

    # `faststart` lets a browser play while loading. It needs a file name, not a file object.
    container = av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"})
    try:
        encoder = _Encoder(container, first)
        yield encoder.add
        encoder.mux(None)
    except BaseException as error:
        with suppress(av.FFmpegError, OSError):  # The first failure is the one to report.
            container.close()
        if isinstance(error, av.FFmpegError) and not isinstance(error, OSError):
            raise ParameterError(f"the overlay cannot be encoded: {error}") from error
        raise
    container.close()


class _Encoder:
    def __init__(self, container: "OutputContainer", first: Frame) -> None:
        assert first.photo is not None
        rate = Fraction(first.speed / first.duration).limit_denominator(1001) or 1
        stream = container.add_stream(_CODEC, rate, options=_QUICK, time_base=_TICK)
        self._container, self._stream = container, cast("VideoStream", stream)
        codec, (width, height) = self._stream.codec_context, first.photo.size
        codec.width, codec.height = max(round(width * first.pixel_aspect), 1), height
        codec.pix_fmt, codec.time_base, codec.color_range = "yuv420p", _TICK, _LIMITED_RANGE
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._duration, self._last = max(round(first.duration / first.speed / _TICK), 1), -1

    def add(self, picture: Image.Image, frame: Frame) -> None:
        from av import VideoFrame

        size = (self._stream.width, self._stream.height)
        coded = VideoFrame.from_ndarray(np.asarray(picture), "rgb24").reformat(
            *size, "yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE
        )
        self._last = max(round(frame.seconds / frame.speed / _TICK), self._last + 1)
        coded.pts, coded.time_base = self._last, _TICK
        self.mux(coded)

    def mux(self, coded: "VideoFrame | None") -> None:
        for packet in self._stream.encode(coded):
            packet.duration = self._duration  # Only the last packet's duration matters.
            self._container.mux(packet)
