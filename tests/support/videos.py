"""Small videos, as cameras and editors leave them."""

from fractions import Fraction

import av
import numpy as np

SIZE = (64, 48)


def moving(count, size=SIZE):
    """Frames in which a white bar stands at 2 * the frame's number."""
    for number in range(count):
        pixels = np.full((size[1], size[0], 3), 60, np.uint8)
        pixels[8:-8, 2 * number : 2 * number + 8] = 255
        yield pixels


def write_video(path, frames, codec="mpeg4", *, times=None, rate=10, muxer=None, **settings):
    """`times` are in milliseconds. `settings` are attributes of the stream, or its methods."""
    frames = [np.asarray(frame) for frame in frames]
    with av.open(str(path), "w", **(muxer or {})) as file:
        stream = file.add_stream(codec, rate)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.bit_rate = "yuv420p", 4_000_000
        tick = stream.codec_context.time_base = Fraction(1, 1000 if times else rate)
        for name, value in settings.items():
            if name.startswith("set_"):
                getattr(stream, name)(*value)
            else:
                setattr(stream.codec_context, name, value)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray16le")
            frame.pts, frame.time_base = times[number] if times else number, tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def packets(path):
    """Of the video, in the order stored."""
    with av.open(str(path)) as file:
        return [bytes(packet) for packet in file.demux(video=0) if packet.size]


def damage(path, number, byte=b"\xff"):
    """Overwrite one packet's bytes, and leave the container whole."""
    data, start = path.read_bytes(), 0
    for packet in packets(path)[: number + 1]:
        start = data.index(packet, start) + len(packet)
    path.write_bytes(data[: start - len(packet)] + byte * len(packet) + data[start:])
    return path


def shown(path):
    """The codec, and each frame with its time, as a player finds them."""
    with av.open(str(path)) as file:
        frames = [(round(frame.time, 3), frame.to_image()) for frame in file.decode(video=0)]
        return file.streams.video[0].codec_context.name, frames
