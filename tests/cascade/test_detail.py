"""A class learned at high detail is served at it, and nobody else pays or changes."""

import pytest

from everseg_cascade.engine import Engine
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions, TagOptions
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from tests.support import ASTRONAUT, CAT
from tests.support.classes import renamed

HIGH = {"format": 3, "settings": {"detail": "high"}}


@pytest.fixture
def passes():
    return []


@pytest.fixture
def serve(engine, passes, monkeypatch):
    run = Engine.features_of
    monkeypatch.setattr(Engine, "features_of", lambda *given: passes.append(1) or run(*given))

    def serve(**classes):
        files = [renamed(name, name, **card) for name, card in classes.items()]
        members = [member_of(data, n, engine) for n, data in enumerate(files, 1)]
        return cascade_of(members, engine, arbiter_of(members, engine))

    return serve


def masks(cascade, path, **options):
    answer = cascade.segment(Photo.from_path(path), SegmentOptions(**options))
    return {segment.label: segment.rle for segment in answer.segments}


def test_it_is_served_at_high_detail_unless_the_request_names_another(serve):
    fine, plain = serve(cat=HIGH), serve(cat={})
    assert masks(fine, CAT) == masks(plain, CAT, detail="high") != masks(plain, CAT)
    assert masks(fine, CAT, detail="standard") == masks(plain, CAT) != {}


def test_an_older_card_is_served_as_it_was(serve):
    assert masks(serve(cat=HIGH | {"format": 2}), CAT) == masks(serve(cat={}), CAT)


def test_the_finer_pass_runs_only_for_a_routed_class_that_is_asked_for(serve, passes):
    cascade = serve(cat=HIGH, person={})
    assert list(masks(cascade, ASTRONAUT)) == ["person"]
    assert len(passes) == 1
    cascade.tags(Photo.from_path(CAT), TagOptions(classes=["person"]))
    assert len(passes) == 2
    [tag] = cascade.tags(Photo.from_path(CAT), TagOptions()).tags
    assert len(passes) == 4
    [segment] = cascade.segment(Photo.from_path(CAT), SegmentOptions()).segments
    assert (tag.label, tag.confidence) == (segment.label, segment.confidence)


def test_other_classes_never_see_that_pass_and_claims_meet(serve):
    mixed, plain = serve(cat=HIGH, dog={}), serve(cat={}, dog={})
    own = masks(mixed, CAT, threshold=0, fusion="none")
    assert own["dog"] == masks(plain, CAT, threshold=0, fusion="none")["dog"]
    cat, dog = own["cat"].decode(), own["dog"].decode()
    assert (cat & dog).any()
    fused = [
        m.decode().astype(int) for m in masks(mixed, CAT, threshold=0, min_confidence=0).values()
    ]
    assert (sum(fused) == (cat | dog)).all()
