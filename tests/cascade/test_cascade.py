import numpy as np
import pytest

from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo
from everseg_core.options import Fusion, SegmentOptions, TagOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from tests.support import ASTRONAUT, CAT


@pytest.fixture(scope="module")
def cascade(starter_template, engine):
    registry = Registry.open(starter_template)
    return Loader(registry, lambda _: engine).load(registry.release())


@pytest.fixture(scope="module")
def cat():
    return Photo.from_path(CAT)


def test_it_finds_the_astronaut_where_she_is(cascade):
    person = cascade.segment(Photo.from_path(ASTRONAUT), SegmentOptions()).segments[0]
    face, suit, flag, shuttle = (120, 225), (420, 100), (60, 30), (100, 420)
    assert person.label == "person"
    assert [person.mask[point] for point in (face, suit, flag, shuttle)] == [1, 1, 0, 0]
    rows, columns = np.nonzero(person.mask)
    assert person.area == len(rows)
    assert person.bbox == (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)


@pytest.mark.parametrize("fusion", [f for f in Fusion if f is not Fusion.NONE])
def test_a_fusion_gives_a_pixel_to_at_most_one_of_its_claimants(cascade, cat, fusion):
    own = cascade.segment(cat, SegmentOptions(threshold=0, fusion="none")).segments
    claimed = {segment.label: segment.mask for segment in own}
    assert sum(mask.astype(int) for mask in claimed.values()).max() > 1
    fused = cascade.segment(cat, SegmentOptions(threshold=0, fusion=fusion)).segments
    assert np.max(sum(segment.mask.astype(int) for segment in fused)) <= 1
    assert all(segment.label in claimed for segment in fused)
    if fusion is not Fusion.ARBITER:
        assert not any((segment.mask & ~claimed[segment.label]).any() for segment in fused)


def test_threshold_and_max_heads_decide_what_is_routed(cascade, cat):
    everything = cascade.segment(cat, SegmentOptions(threshold=0)).routed
    assert (len(everything), everything[0]) == (20, "cat")
    assert cascade.segment(cat, SegmentOptions(threshold=0, max_heads=2)).routed == everything[:2]
    nothing = cascade.segment(cat, SegmentOptions(threshold=1))
    assert (nothing.routed, nothing.segments) == ([], [])
    assert cascade.tags(cat, TagOptions(threshold=1)).tags == []


def test_classes_filters_after_arbitration(cascade, cat):
    assert cascade.segment(cat, SegmentOptions(classes=["dog"])).segments == []
    everything = cascade.segment(cat, SegmentOptions()).segments
    assert cascade.segment(cat, SegmentOptions(classes=["CAT"])).segments == everything[:1]


def test_tags_list_absent_classes_only_when_asked(cascade, cat):
    assert [(t.label, t.present) for t in cascade.tags(cat, TagOptions()).tags] == [("cat", True)]
    top = cascade.tags(cat, TagOptions(top_k=5)).tags
    assert [tag.present for tag in top] == [True, False, False, False, False]
    assert [t.confidence for t in top] == sorted((t.confidence for t in top), reverse=True)
    [bus] = cascade.tags(cat, TagOptions(classes=["bus"])).tags
    assert (bus.label, bus.present) == ("bus", False)


@pytest.mark.parametrize(
    ("options", "code"),
    [({"classes": ["yeti"]}, "unknown_class"), ({"layer": "x"}, "unknown_layer")],
)
def test_an_unknown_name_is_refused(cascade, cat, options, code):
    with pytest.raises(ParameterError) as caught:
        cascade.segment(cat, SegmentOptions(**options))
    assert caught.value.code == code
