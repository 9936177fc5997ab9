import av
import numpy as np
import pytest
from PIL import Image

from everseg_core.errors import TooLargeError, UnreadableError
from everseg_core.media.photo import Limits
from everseg_core.media.stills import write_stills
from everseg_core.media.video import is_video, read_frames
from tests.support.videos import damage, moving, packets, write_video

FRAGMENTED = {"options": {"movflags": "frag_keyframe+empty_moov"}}
INDEX_FIRST = {"options": {"movflags": "faststart"}}


def bar(frame):
    """Which of `moving`'s frames it shows."""
    return round(int((np.asarray(frame.photo.decode())[24, :, 0] > 160).argmax()) / 2)


def noisy(count):
    random = np.random.default_rng(0)
    return [frame ^ random.integers(0, 32, frame.shape, np.uint8) for frame in moving(count)]


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("a.mp4", "mpeg4", {"max_b_frames": 2}),
        ("a.avi", "mpeg4", {"max_b_frames": 2}),
        ("a.AVI", "mjpeg", {"pix_fmt": "yuvj420p"}),
        ("a.MTS", "mpeg2video", {"max_b_frames": 2}),
        ("a.3gp", "mpeg4", {}),
        ("a.flv", "flv", {}),
        ("a.wmv", "wmv2", {}),
        ("a.webm", "libvpx", {}),
        ("recording", "libvpx-vp9", {"muxer": {"format": "matroska"}}),
    ],
)
def test_a_whole_file_gives_each_frame_at_its_time(tmp_path, name, codec, settings):
    path = write_video(tmp_path / name, moving(12), codec, **settings)
    assert is_video(path)
    frames = [(f.index, round(f.seconds, 3), bar(f)) for f in read_frames(path)]
    assert frames == [(number, number / 10, number) for number in range(12)]
    assert [frame.index for frame in read_frames(path, 5)] == [0, 5, 10]


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_a_varying_rate_is_no_loss(tmp_path, name):
    times = [0, 100, 200, 1000, 1050, 3000]
    path = write_video(tmp_path / name, moving(6), times=times)
    assert [round(1000 * frame.seconds) for frame in read_frames(path)] == times


def test_time_goes_on_where_recordings_were_joined(tmp_path):
    path = write_video(tmp_path / "a.ts", moving(5), "mpeg2video")
    path.write_bytes(path.read_bytes() * 2)
    assert [round(10 * frame.seconds) for frame in read_frames(path)] == list(range(10))


@pytest.mark.parametrize("number", [0, 9, 19])
@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.mp4", "mpeg4", FRAGMENTED), ("a.webm", "libvpx-vp9", None), ("a.avi", "mpeg4", None)],
)
def test_a_damaged_frame_is_named_and_reading_goes_on(tmp_path, name, codec, muxer, number):
    path = write_video(tmp_path / name, moving(20), codec, gop_size=1, muxer=muxer)
    frames = list(read_frames(damage(path, number, b"\0")))
    assert [(f.index, round(10 * f.seconds)) for f in frames] == [(n, n) for n in range(20)]
    assert [f.index for f in frames if f.photo is None or bar(f) != f.index] == [number]


def test_a_frame_that_a_transport_stream_hides_is_reported(tmp_path):
    path = write_video(tmp_path / "a.ts", moving(20), "mpeg2video", gop_size=20)
    start, data = packets(path)[9][:24], path.read_bytes()
    path.write_bytes(data.replace(start, b"\xff" * len(start), 1))
    with pytest.raises(UnreadableError, match="1 of 20"):
        list(read_frames(path))


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.mp4", "mpeg4", INDEX_FIRST), ("a.mp4", "mpeg4", FRAGMENTED), ("a.mkv", "mpeg4", None)]
    + [("a.avi", "mpeg4", None), ("a.flv", "flv", None), ("a.ts", "mpeg2video", None)]
    + [("a.wmv", "wmv2", None)],
)
def test_a_file_that_is_cut_short_gives_its_frames_and_says_so(tmp_path, name, codec, muxer):
    path = write_video(tmp_path / name, noisy(28), codec, muxer=muxer, gop_size=7)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    frames = []
    with pytest.raises(UnreadableError, match="cut short: it ends after"):
        frames.extend(read_frames(path))
    assert 5 < len(frames) < 28


@pytest.mark.parametrize(
    ("turn", "expected"),
    [((90,), np.rot90), ((-90,), lambda a: np.rot90(a, -1)), ((0, True), np.fliplr)],
)
def test_frames_are_upright(tmp_path, turn, expected):
    [pixels] = moving(1)
    pixels[:20] = 200
    [frame] = read_frames(write_video(tmp_path / "a.mp4", [pixels], set_display_rotation=turn))
    assert np.abs(np.asarray(frame.photo.decode(), int) - expected(pixels)).mean() < 3


def test_a_thermal_video_is_spread_as_a_deep_image_is(tmp_path):
    deep = [frame[..., 0].astype(np.uint16) * 8 for frame in moving(2)]
    [_, frame] = read_frames(write_video(tmp_path / "a.mkv", deep, "ffv1", pix_fmt="gray16le"))
    assert bar(frame) == 1


@pytest.mark.parametrize("text", ["ffconcat version 1.0\nfile other.mp4\n", "#EXTM3U\nother.mp4\n"])
def test_a_playlist_opens_no_other_file(tmp_path, text):
    write_video(tmp_path / "other.mp4", moving(3))
    (tmp_path / "x.mp4").write_text(text)
    with pytest.raises(UnreadableError, match="not a video"):
        list(read_frames(tmp_path / "x.mp4"))


def test_frames_have_the_limit_on_pixels_but_not_on_bytes(tmp_path):
    path = write_video(tmp_path / "a.mp4", moving(1))
    with pytest.raises(TooLargeError, match="64x48"):
        next(read_frames(path, limits=Limits(max_pixels=3000)))
    [frame] = read_frames(path, limits=Limits(max_bytes=5000))
    assert len(frame.photo.data) < 5000 and bar(frame) == 0
    Image.new("1", (15_000, 15_000)).save(path, "PNG")
    with pytest.raises(UnreadableError, match="not a video"):
        next(read_frames(path))


def test_a_long_video_gives_a_few_stills_from_all_over(tmp_path):
    video = write_video(tmp_path / "a.mp4", moving(28), rate=1)
    (tmp_path / "stills").mkdir()
    stills = write_stills(video, tmp_path / "stills", 10)
    assert [path.name for path in stills] == [f"a-{n:06}.jpg" for n in range(0, 28, 4)]
    assert sorted((tmp_path / "stills").iterdir()) == stills


def test_a_video_of_nothing_but_damage_is_refused_at_once(tmp_path):
    path = write_video(tmp_path / "a.mkv", noisy(3), "libvpx-vp9")
    for number in (2, 1, 0):
        damage(path, number)
    with pytest.raises(UnreadableError, match="not a video"):
        next(read_frames(path))


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "itu709"), ((640, 480), "itu601")])
def test_untagged_video_has_the_colours_that_players_give_it(tmp_path, size, matrix):
    green = av.VideoFrame.from_image(Image.new("RGB", size, (20, 200, 40)))
    planes = green.reformat(format="yuv420p", dst_colorspace=matrix).to_ndarray().tobytes()
    header = f"YUV4MPEG2 W{size[0]} H{size[1]} F1:1\nFRAME\n".encode()
    (tmp_path / "a.y4m").write_bytes(header + planes)
    [frame] = read_frames(tmp_path / "a.y4m")
    assert frame.photo.decode().getpixel((9, 9)) == pytest.approx((20, 200, 40), abs=3)
