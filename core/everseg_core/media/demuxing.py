"""The PyAV side of `video.read_frames`: demux packets, and decode frames in display order."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream
from PIL import Image

from everseg_core.errors import UnreadableError
from everseg_core.media.limits import Limits, Size, check_pixels
from everseg_core.media.photo import Photo, upright
from everseg_core.media.timeline import Timeline
from everseg_core.media.video import Frame

# An allow-list, since FFmpeg picks by content, and its playlists make it open other files.
_DEMUXERS = "asf,avi,dhav,dv,flv,h264,hevc,ivf,m4v,matroska,mjpeg,jpeg_pipe,mov,mpeg,mpegts"
_DEMUXERS += ",mpegvideo,mxf,nut,ogg,yuv4mpegpipe"
_DEFAULT_RATE = 25
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_SHORT_BY_SECONDS = 0.5
_REFUSED_SIZE = re.compile(r"Picture size (\d+)x(\d+)")
_ASF_LENGTH = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8})", re.DOTALL)
"""Finds the file's length in ASF's File Properties Object."""
_PROGRESSIVE = (0, 1)
"""FFmpeg's field orders "unknown" and "progressive"."""
_UNSPECIFIED = 2
_UNKNOWN_LENGTH = 2**32 - 1
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""EXIF orientations, keyed by the signs of a display matrix's a, b, c and d."""

_log_lock = threading.Lock()


def frames_of(path: Path, stride: int, limits: Limits) -> Iterator[Frame]:
    try:
        with path.open("rb") as file:
            yield from _Reader(file, limits).frames(stride)
    except av.FFmpegError as error:
        cause = "it is cut short, of a rare kind, or a playlist of other files"
        raise UnreadableError(f"not a video that can be read: {cause}") from error
    except OSError as error:
        raise UnreadableError(str(error.strerror)) from error


class _Reader:
    def __init__(self, file: IO[bytes], limits: Limits) -> None:
        self._file, self._limits = file, limits
        # Opening decodes a frame or two, so FFmpeg must know the limit from the start.
        self._bound = {"max_pixels": str(min(limits.max_pixels, 2**31 - 1))}
        self._damage_reports: list[str] = []
        self._end = 0.0
        """When the last packet of any stream ends, in seconds."""
        self._packet_count = 0

    def frames(self, stride: int) -> Iterator[Frame]:
        options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none", **self._bound}
        with self._capturing_log() as logs:
            container = av.open(self._file, "r", options=options, metadata_errors="replace")
        with container:
            # A size that FFmpeg refused is only in its log.
            for size in _REFUSED_SIZE.findall("".join(text for _, _, text in logs)):
                check_pixels(Size(*map(int, size)), self._limits)
            stream = _video_stream(container)
            check_pixels(Size(stream.width, stream.height), self._limits)
            stream.codec_context.options = dict(self._bound)
            aspect = float(np.clip(float(stream.sample_aspect_ratio or 1), 0.1, 10))
            duration = 1 / float(stream.guessed_rate or stream.average_rate or _DEFAULT_RATE)
            index = 0
            for index, (seconds, frame) in enumerate(
                self._timed_frames(container, stream, duration)
            ):
                if frame is None:
                    yield Frame(index, seconds)
                elif index % stride == 0:
                    turn = _orientation(frame)
                    shape = 1 / aspect if turn >= 5 else aspect
                    yield Frame(index, seconds, duration, shape, _photo(frame, turn, self._limits))
            if self._is_cut_short(container, stream):
                raise UnreadableError(f"the video is cut short: it ends after {index + 1} frames")
            if container.format.name == "mpegts":
                self._check_transport(stream)
            if self._damage_reports:
                cause = self._damage_reports[0]
                raise UnreadableError(f"the video is damaged, and frames may be lost: {cause}")

    def _timed_frames(
        self, container: InputContainer, stream: VideoStream, duration: float
    ) -> Iterator[tuple[float, VideoFrame | None]]:
        """Yield each frame with its time. A lost frame is None."""
        codec = stream.codec_context
        timeline = Timeline(
            float(stream.time_base or 1),
            duration,
            # AVI stores only the decoding order, so its pts are FFmpeg's guesses.
            reordered=codec.reorder_depth if container.format.name == "avi" else None,
            # These codecs have valid packets that give no frame.
            one_to_one=codec.name not in {"vp8", "mpeg4"},
        )
        has_frames = False
        for packet in self._packets(container, stream):
            try:
                decoded, failed = codec.decode(packet), False
            except av.FFmpegError:
                decoded, failed = [], True
            if packet is not None and not packet.is_discard:
                timeline.expect(packet.pts, packet.dts, failed=failed)
            for frame in decoded:
                *lost, seconds = timeline.show(frame.pts, interlaced=frame.interlaced_frame)
                yield from ((time, None) for time in lost)
                yield seconds, None if frame.is_corrupt else frame
                has_frames = True
        if not has_frames:
            raise UnreadableError("not a video that can be read, or it has no frames")
        yield from ((time, None) for time in timeline.finish())

    def _packets(self, container: InputContainer, stream: VideoStream) -> Iterator[Any]:
        """Yield the video stream's packets, and then None to drain the decoder."""
        packets = container.demux()
        while True:
            try:
                with self._capturing_log():
                    packet = next(packets)
            except (StopIteration, IndexError):  # PyAV cannot drain a stream that began midway.
                break
            except av.FFmpegError as error:
                self._damage_reports.append(str(error.strerror))
                break
            if packet.size and packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                self._end = max(self._end, float(end))
            if packet.size and packet.stream.index == stream.index:
                self._packet_count += 1
                yield packet
        yield None

    @contextmanager
    def _capturing_log(self) -> Iterator[list[tuple[int, str, str]]]:
        """Capture FFmpeg's log, the only place where Matroska reports damage or truncation."""
        with _log_lock, av.logging.Capture() as logs:
            level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
            av.logging.set_level(av.logging.ERROR)
            av.logging.set_skip_repeated(False)
            try:
                yield logs
            finally:
                av.logging.set_level(level)
                av.logging.set_skip_repeated(skips)
                said = [text.strip() for _, by, text in logs if by.startswith("matroska")]
                self._damage_reports = (self._damage_reports + said)[:10]

    def _check_transport(self, stream: VideoStream) -> None:
        """Look for lost frames: FFmpeg silently joins one with a damaged start to the previous."""
        self._file.seek(0)
        options = {"fflags": "+noparse+nofillin", **self._bound}
        with av.open(self._file, "r", "mpegts", options=options) as raw:
            units = (p for p in raw.demux(raw.streams[stream.index]) if p.pts is not None)
            stamps = sum(1 for _ in groupby(units, lambda unit: unit.pts))
        if stamps > self._packet_count and stream.codec_context.field_order in _PROGRESSIVE:
            self._damage_reports.append(
                f"{stamps - self._packet_count} of {stamps} cannot be found"
            )

    def _is_cut_short(self, container: InputContainer, stream: VideoStream) -> bool:
        """Detect truncation from the container's stated lengths. Frame counts are inexact."""
        size, kind = self._file.seek(0, io.SEEK_END), container.format.name.split(",")[0]
        if kind == "avi":  # RIFF chunks, one after another, each with its length
            end = 0
            while self._file.seek(end) < size and (head := self._file.read(8))[:4] == b"RIFF":
                if (chunk := int.from_bytes(head[4:], "little")) == _UNKNOWN_LENGTH:
                    return False
                end += 8 + chunk + chunk % 2
            return end > size + 1
        if kind == "asf":
            self._file.seek(0)
            length = _ASF_LENGTH.search(self._file.read(2**16))
            return length is not None and int.from_bytes(length[1], "little") > size
        if kind == "mpegts":
            return all(size % length for length in _TRANSPORT_PACKET_BYTES)
        if kind == "matroska":
            return any("ended prematurely" in said for said in self._damage_reports)
        if kind == "mov":
            return any(entry.pos + entry.size > size for entry in stream.index_entries)
        stated = Fraction(container.duration or 0, av.time_base)
        return kind in {"flv", "mxf"} and stated - self._end > _SHORT_BY_SECONDS


def _video_stream(container: InputContainer) -> VideoStream:
    """Pick the largest stream, since cameras add previews and players add cover art."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context and not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        raise UnreadableError("not a video that can be read: it holds no moving pictures")
    return max(streams, key=lambda stream: stream.width * stream.height)


def _orientation(frame: VideoFrame) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    turn = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    a, b, c, d = np.rint(turn / max(np.abs(turn).max(), 1)).astype(int).tolist()
    return _ORIENTATIONS.get((a, b, c, d), 1)


def _photo(frame: VideoFrame, orientation: int, limits: Limits) -> Photo:
    """Wrap a frame as a BMP, which is fast, or as a PNG if it is 16-bit or would be too large."""
    check_pixels(Size(frame.width, frame.height), limits)
    is_deep_grey = frame.format.name.startswith("gray") and frame.format.bits_per_pixel > 8
    # Players take untagged HD for BT.709, and FFmpeg for BT.601.
    is_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
    pixels = frame.to_ndarray(
        format="gray16le" if is_deep_grey else "rgb24", src_colorspace="itu709" if is_hd else None
    )
    image, buffer = upright(Image.fromarray(pixels), orientation), io.BytesIO()
    if is_deep_grey or pixels.nbytes + 4 * max(image.size) + 1024 > limits.max_bytes:
        image.save(buffer, "PNG", compress_level=1)
    else:
        image.save(buffer, "BMP")
    return Photo(buffer.getvalue(), Size(*image.size), 1, image.mode)
