"""An overlay as a video that browsers play: VP9 in MP4, each frame at its own time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

from PIL import Image

from everseg_cascade.images.video import Frame

_TICK = Fraction(1, 90_000)
_CODEC = "libvpx-vp9"
"""Not H.264: PyAV's encoder for that is under the GPL."""
_QUICK = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "28", "b": "0"}
_BT709 = _LIMITED_RANGE = 1


@contextmanager
def video_file(path: Path, first: Frame) -> Iterator[Callable[[Image.Image, Frame], None]]:
    """Every picture gets the shape in which a player shows `first`, in square pixels."""
    import av

    def write(picture: Image.Image, frame: Frame) -> None:
        nonlocal last
        coded = av.VideoFrame.from_image(picture).reformat(  # type: ignore[no-untyped-call]
            stream.width, stream.height, "yuv420p", None, _BT709, dst_color_range=_LIMITED_RANGE
        )
        last = max(round(frame.seconds / _TICK), last + 1)
        coded.pts, coded.time_base = last, _TICK
        mux(coded)

    def mux(coded: av.VideoFrame | None) -> None:
        for packet in stream.encode(coded):
            packet.duration = max(round(first.duration / _TICK), 1)  # Only the last one's counts.
            container.mux(packet)

    assert first.photo is not None
    (width, height), last = first.photo.size, -1
    with path.open("wb") as file:
        container = av.open(file, "w", "mp4")
        try:
            rate = Fraction(1 / first.duration).limit_denominator(1001)
            stream = container.add_stream(_CODEC, rate or 1, options=_QUICK, time_base=_TICK)
            assert isinstance(stream, av.VideoStream)
            stream.width, stream.height = max(round(width * first.pixel_aspect), 1), height
            codec = stream.codec_context
            codec.pix_fmt, codec.time_base, codec.color_range = "yuv420p", _TICK, _LIMITED_RANGE
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            yield write
            mux(None)
        except BaseException:
            with suppress(av.FFmpegError, OSError):  # The first failure is the one to report.
                container.close()
            raise
        container.close()
