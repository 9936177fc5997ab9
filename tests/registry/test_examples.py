"""The rules of an example set, whatever is done to it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_registry.draft import ClassSettings
from everseg_registry.examples.model import Example, ExampleSet, file_name
from everseg_registry.registry import Registry
from tests.support import code_of

examples = st.builds(
    Example,
    photo=st.sampled_from([digit * 64 for digit in "abc"]),
    name=st.just("a.jpg"),
    kind=st.sampled_from(["positive", "negative"]),
)


@given(
    st.lists(
        st.tuples(st.lists(examples, max_size=3), st.sampled_from(["accept", "refuse", "wait"]))
    )
)
def test_no_photo_is_lost_or_used_twice_and_a_refusal_changes_nothing_accepted(steps):
    kept, seen = ExampleSet(name="a"), set()
    for batch, outcome in steps:
        before, kept = kept, kept.adding(batch)
        seen |= {one.photo for one in batch}
        if outcome == "accept":
            current, kept = kept.current, kept.accepting(kept.version)
            assert {o.photo: o.kind for o in kept.accepted} == {o.photo: o.kind for o in current}
        elif outcome == "refuse":
            kept = kept.moving({one.batch for one in kept.examples}, "pending", "refused")
            assert kept.accepted == before.accepted
        assert {one.photo for one in kept.examples} == seen
        assert len({one.photo for one in kept.accepted}) == len(kept.accepted)


def race_to_add(registry):
    """Also run on S3."""
    photos = [bytes([number]) for number in range(4)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda photo: registry.examples("New").add(photo, "../../a.jpg"), photos))
    kept = registry.examples("new")
    assert sorted(map(kept.store.photo, kept.read().examples)) == photos
    assert {one.name for one in kept.read().examples} == {"a.jpg"}
    kept.forget()
    assert registry.store.keys("examples/photos") == []


def test_racing_additions_all_land(empty_registry):
    race_to_add(Registry.open(empty_registry))


def test_a_class_cannot_take_the_name_of_one_that_is_being_labelled(starter_registry):
    registry = Registry.open(starter_registry)
    registry.examples("lynx").add(b"photo", "a.jpg")
    assert code_of(lambda: registry.set("cat", ClassSettings(name="Lynx"))) == "name_taken"


@pytest.mark.parametrize(
    "name", ["pic-1_jpg.rf.4b148a54550e9eeccfacda80024037b14b148a54550e9.jpg", "猫 (2).png"]
)
def test_a_plain_file_name_is_kept_as_it_is(name):
    assert file_name(f"C:\\photos\\{name}") == name


@given(st.text() | st.sampled_from(["..", "con.jpg", ".hidden"]))
def test_any_file_name_becomes_a_safe_one(text):
    name = file_name(text)
    assert (
        Path(name).name == name and not name.startswith((".", "con.")) and len(name.encode()) < 240
    )
