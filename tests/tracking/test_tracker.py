"""The tracker on scripted boxes, at 10 frames a second unless a test says otherwise."""

import gc
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg.tracking.association import Tracklet
from everseg.tracking.lines import Line
from everseg.tracking.tracker import Tracker
from everseg_core.answers import Instance, Instances
from everseg_core.errors import ParameterError
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size

SIZE = Size(640, 480)
ACROSS = Line(0, 240, 640, 240)


def thing(x, y, width=40, height=40, label="car"):
    """By its centre, and cut to the frame."""
    left, top = max(round(x - width / 2), 0), max(round(y - height / 2), 0)
    right, bottom = min(round(x + width / 2), SIZE.width), min(round(y + height / 2), SIZE.height)
    rle = Rle.from_crop(Crop(np.ones((bottom - top, right - left), bool), left, top), SIZE)
    kind = {"label": label, "id": ord(label[0]), "layer": "default", "confidence": 0.9}
    return Instance(**kind, area=rle.area(), bbox=rle.bbox(), rle=rle, polygons=[])


def doubted(one):
    return one.model_copy(update={"confidence": 0.05})


def follow(frames, lines=(), rate=10):
    """A confidence under 0.1 is below the cut."""

    def answer(found):
        above, below = (
            [o for o in found if (o.confidence > 0.1) == side] for side in (True, False)
        )
        return Instances(release=1, **SIZE._asdict(), counts={}, instances=above, doubtful=below)

    answers = ((None, answer(found), number / rate) for number, found in enumerate(frames))
    return (frame for _, frame in Tracker("v.mp4", lines).follow(answers))


def run(frames, lines=(), rate=10):
    """Each frame's numbers, and the tracks."""
    out = list(follow(frames, lines, rate))
    tracks = sorted((track for frame in out for track in frame.ended), key=lambda t: t.track)
    assert sum(out[-1].totals.objects.values()) == len(tracks)
    assert sum(out[-1].totals.crossings.values()) == sum(len(t.crossings) for t in tracks)
    return [[one.track for one in frame.answer.instances] for frame in out], tracks


def directions(path, line=ACROSS):
    [track] = run([[thing(*point)] for point in path], [line])[1]
    return [crossing.direction for crossing in track.crossings]


@pytest.mark.parametrize("step", [0, 10, 30])
@pytest.mark.parametrize("missed", [1, 4, 8])
def test_an_object_keeps_its_number_through_missed_frames(step, missed):
    frames = [[] if 5 <= n < 5 + missed else [thing(30 + step * n, 100)] for n in range(18)]
    numbers, [track] = run(frames)
    assert numbers == [[1] * len(found) for found in frames]
    assert (track.first_seconds, track.last_seconds) == (0, 1.7)


@pytest.mark.parametrize(("rate", "length"), [(10, 1), (10, 2), (30, 4), (1, 1)])
def test_a_flicker_is_no_object(rate, length):
    frames = [[thing(100, 100), *[thing(400, 300)] * (n % 10 < length)] for n in range(30)]
    assert run(frames, rate=rate)[0] == [[1]] * 30


@pytest.mark.parametrize("meeting", ["both", "merged", "hidden"])
@pytest.mark.parametrize(("speed", "offset"), [(4, 0), (12, 0), (12, 20), (25, 8)])
def test_paths_cross(meeting, speed, offset):
    def seen(apart):
        both = [thing(320 + apart, 200), thing(320 - apart, 200 + offset)]
        if meeting == "both" or abs(apart) >= 20:
            return both
        if meeting == "merged":
            return [thing(320, 200 + offset / 2, 40 + 2 * abs(apart), 40 + offset)]
        shown = 2 * abs(apart)  # of the one behind
        behind = 320 + apart - np.sign(apart) * (20 + shown / 2)
        return both[:1] + ([thing(behind, 200 + offset, shown)] if shown > 10 else [])

    numbers, tracks = run([seen(speed * n) for n in range(-12, 13)])
    assert numbers[0] == numbers[-1] == [1, 2] and len(tracks) == 2


@pytest.mark.parametrize(("rate", "is_in_doubt"), [(10, False), (2, True)])
def test_a_lone_sighting_between_distant_frames_is_owned_up_to(caplog, rate, is_in_doubt):
    frames = list(follow([[], [thing(100, 100)], []], rate=rate))
    assert [frame.answer.truncated for frame in frames] == [[], ["car"] * is_in_doubt, []]
    assert ("smaller stride" in caplog.text) == is_in_doubt


def test_a_doubtful_thing_must_stay_longer():
    faint = thing(100, 100).model_copy(update={"confidence": 0.15})
    assert run([[faint]] * 6)[0] == [[]] * 6
    assert run([[faint]] * 12)[0] == [[1]] * 12


def test_a_speck_in_a_mask_does_not_lose_its_object():
    frames = [[thing(100 + 10 * n, 100)] for n in range(12)]
    for n in range(4, 9):
        rle = Rle.union([frames[n][0].rle, thing(600, 400, 2, 2).rle])
        frames[n] = [frames[n][0].model_copy(update={"rle": rle, "bbox": rle.bbox()})]
    assert run(frames)[0] == [[1]] * 12


def test_a_small_fast_thing_need_not_overlap_itself():
    frames = [[thing(20 + 22 * n, y, 12, 12) for y in (100, 160)] for n in range(20)]
    assert run(frames)[0] == [[1, 2]] * 20


def test_the_next_to_come_in_where_one_left_is_another():
    leaving = [[thing(300, y)] for y in range(200, -20, -15)]
    assert len(run([*leaving, [], [], [], *leaving[::-1]])[1]) == 2


def test_a_detection_below_the_cut_keeps_a_track_alive_and_starts_none():
    path = [thing(100 + 2 * n, 100) for n in range(200)]
    frames = [
        [one if n < 10 else doubted(one), doubted(thing(300, 400))] for n, one in enumerate(path)
    ]
    assert run(frames)[0] == [[1]] * 200


@pytest.mark.parametrize(("x", "unseen", "tracks"), [(300, 80, 1), (300, 110, 2), (15, 30, 2)])
def test_an_object_lost_in_view_is_awaited_longer_than_one_at_the_edge(x, unseen, tracks):
    frames = [[thing(x + 3 * (10 - n), 200)] for n in range(10)]
    assert len(run([*frames, *[[]] * unseen, *frames[::-1]])[1]) == tracks


def test_one_that_comes_in_is_not_one_that_was_lost_in_view():
    lost, coming = [[thing(50, 200)]] * 10, [[thing(5 * n, 200)] for n in range(30)]
    assert len(run([*lost, *[[]] * 40, *coming])[1]) == 2


@given(st.integers(4, 40), st.sampled_from([1, -1]), st.integers(1, 45), st.integers(0, 60))
def test_a_line_near_the_edge_counts(speed, way, gap, hidden):
    """Nothing is found while more than `hidden` of its 100 pixels are out of view."""
    path = [[thing(300, y, 100, 100)] for y in range(50 - hidden, 430 + hidden, speed)][::way]
    lines = [Line(0, gap, 640, gap), Line(0, 480 - gap, 640, 480 - gap), Line(0, gap, 99, gap)]
    [track] = run([[], *path, []], lines)[1]
    assert sorted((one.line, one.direction) for one in track.crossings) == [(0, way), (1, way)]


def test_a_line_near_the_edge_counts_nothing_that_stays_on_its_inner_side():
    line, standing = Line(0, 10, 640, 10), [[thing(300, 50, 100, 100)]] * 5
    along = [[thing(x, 50 + x / 100, 100, 100)] for x in range(100, 500, 10)]
    leaving = [[thing(300, y, 100, 100)] for y in range(50, 300, 10)]
    for frames in ([[], *along, []], [[], *standing, []], [*standing, *leaving], leaving[::-1]):
        assert run(frames, [line])[1][0].crossings == []


def test_a_track_has_one_class():
    labels = ["bus", *["car"] * 19, *["bus"] * 5, *["car"] * 5]
    out = list(follow([thing(100 + 5 * n, 100, label=label)] for n, label in enumerate(labels)))
    assert {(i.track, i.label) for frame in out for i in frame.answer.instances} == {(1, "car")}
    assert [frame.answer.counts for frame in out] == [{"car": 1}] * 30


def test_another_class_that_stays_is_another_object():
    numbers, tracks = run([thing(100, 100, label=label)] for label in ["car"] * 20 + ["bus"] * 15)
    assert numbers == [[1]] * 20 + [[2]] * 15
    assert [(t.label, t.last_seconds) for t in tracks] == [("car", 1.9), ("bus", 3.4)]


def test_a_crossing_has_its_line_time_and_direction():
    lines = [ACROSS, Line(640, 300, 0, 300), Line(0, 260, 200, 260)]
    [track] = run([[thing(300, 135 + 10 * n)] for n in range(25)], lines)[1]
    assert [tuple(c.model_dump().values()) for c in track.crossings] == [
        (0, 1.05, 1),
        (1, 1.65, -1),
    ]


def test_only_real_crossings_count():
    down, tremor = [(300, y) for y in range(180, 240, 10)], [(300, 238), (300, 243)] * 5
    below = [(300, y) for y in range(250, 300, 10)]
    assert directions(tremor) == []
    assert directions(down + tremor + down[::-1]) == []
    assert directions(down + tremor + below) == [1]
    assert directions([*down, (300, 243)]) == [1]
    assert directions(down + below + below[::-1] + down[::-1]) == [1, -1]
    around = down + below + [(x, 290) for x in range(290, 100, -15)]
    around += [(110, y) for y in range(280, 180, -15)]
    assert directions(around, Line(0, 240, 200, 240)) == [-1]


@given(st.integers(0, 2**32))
def test_traffic_with_jitter_and_misses_is_counted(seed):
    random, frames = np.random.default_rng(seed), [[] for _ in range(70)]
    ways = random.choice([1, -1], 6).tolist()
    for lane, way in enumerate(ways):
        start, speed = random.integers(20), random.uniform(10, 25)
        for step, y in enumerate(np.arange(20, 460, speed)[::way]):
            if step < 4 or step % 4 == 0 or random.random() > 0.3:
                frames[start + step].append(thing(*random.normal((60 + 70 * lane, y, 40, 40), 2)))
    tracks = run(frames, [ACROSS])[1]
    assert sorted([c.direction for c in t.crossings] for t in tracks) == sorted([w] for w in ways)


def test_nothing_is_kept_of_the_objects_that_have_gone():
    def alive(frames):
        for _ in islice(stream, frames):
            pass
        gc.collect()
        return sum(type(one) in (Tracklet, Instance) for one in gc.get_objects())

    path = [thing(300, y) for y in range(20, 480, 30)]
    stream = follow((path[n % 20 : n % 20 + 1] for n in count()), [ACROSS])
    assert alive(100) == alive(600)


@pytest.mark.parametrize("given", ["1,2,3", "a,b,c,d", "0,0.5,1,0.5", "5,5,5,5", "0,0,nan,1", 7])
def test_a_line_is_two_points_in_pixels(given):
    with pytest.raises(ParameterError, match="X1,Y1,X2,Y2"):
        Line.checked(given)


def test_a_line_outside_the_frame_is_refused():
    with pytest.raises(ParameterError, match="outside the frame, of 640x480"):
        run([[]], [Line(0, 540, 1920, 540)])
