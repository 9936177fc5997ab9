"""Examples in the store. `tests/training/pipeline` has what `learn` makes of them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_registry.blobs import digest_of
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.forgetting import forget
from everseg_registry.examples.model import StoredExample, file_name
from everseg_registry.examples.renaming import rename
from everseg_registry.examples.states import States
from everseg_registry.examples.storage import log_folder
from everseg_registry.forecast import forecast_replacement
from everseg_registry.registry import Addition, Registry
from everseg_registry.verify import verify
from tests.support import code_of
from tests.support.classes import renamed


def race_to_add(registry):
    """Also run on S3."""
    photos = [bytes([number]) for number in range(4)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda photo: registry.examples("New").add(photo, "../../a.jpg"), photos))
    kept = registry.examples("new")
    assert sorted(map(kept.store.photo, kept.read().current)) == photos
    assert {one.name for one in kept.read().current} == {"a.jpg"}
    forget(registry, "new")
    assert registry.store.keys("examples/photos") == []


def test_racing_additions_all_land(empty_registry):
    race_to_add(Registry.open(empty_registry))


def test_an_unlearned_class_is_renamed_with_its_labels_and_takes_no_other_name(starter_registry):
    registry = Registry.open(starter_registry)
    old, contents = registry.examples("mispelt"), {digest_of(b"batch"): b"batch"}
    given = [StoredExample(photo=photo, name="b.jpg", kind="positive") for photo in contents]
    old.add_batch(lambda _: given, contents, datetime.now(UTC))
    one = old.add(b"by hand", "a.jpg")
    old.label(one.photo, one.version, "negative", None, correction=True)
    registry.examples("taken").add(b"other", "c.jpg")
    version = old.read().version

    refusals = [("mispelt", "cat", version), ("mispelt", "taken", version), ("cat", "puss", 0)]
    refusals += [("mispelt", "new", version - 1), ("nothing", "new", 0)]
    codes = ["name_taken", "name_taken", "class_exists", "stale_example", "no_examples"]
    assert [code_of(partial(rename, registry, *asked)) for asked in refusals] == codes
    moved = rename(registry, "mispelt", "misspelt", version)
    assert [(o.name, o.kind) for o in moved.current] == [
        ("b.jpg", "positive"),
        ("a.jpg", "negative"),
    ]
    assert registry.examples("misspelt").read().labelled_by_hand == {one.photo}
    assert old.read().history == [] and registry.example_store.faults() == (3, [])
    assert len(rename(registry, "misspelt", "Misspelt", moved.version).current) == 2
    with registry.example_store.log(log_folder("misspelt")) as log:
        assert log.name == "Misspelt"


def test_a_forecast_stores_nothing(starter_registry):
    registry = Registry.open(starter_registry)
    blobs = registry.store.keys("blobs")
    [cat] = forecast_replacement(registry, Addition(renamed("dog", "cat"))).classes
    assert (cat.before.version, cat.after.version, cat.set_aside) == (1, 2, 0)
    assert (registry.store.keys("blobs"), registry.latest()) == (blobs, 1)


def test_an_edit_reads_and_writes_no_more_among_many_examples(empty_registry, monkeypatch):
    registry, sizes = Registry.open(empty_registry), {}
    for name, count in {"few": 1, "lot": 300}.items():
        contents = {digest_of(data): data for data in (b"%d" % n for n in range(count))}
        batch = [StoredExample(photo=photo, name="a.jpg", kind="negative") for photo in contents]
        registry.examples(name).add_batch(lambda _, b=batch: b, contents, datetime.now(UTC))
        seen = registry.examples(name).find(batch[0].photo)
        with monkeypatch.context() as patch:
            patch.setattr(registry.store, "keys", None)
            patch.setattr(States, "of_all", None)
            registry.examples(name).label(
                seen.photo, seen.version, "positive", None, correction=True
            )
        sizes[name] = registry.store.path(f"{log_folder(name)}/00000002.json").stat().st_size
    assert sizes["few"] == sizes["lot"]


def test_a_damaged_entry_is_named_and_costs_no_photo(empty_registry):
    registry = Registry.open(empty_registry)
    for name in ("a", "b"):
        for photo in (b"1", b"2"):
            registry.examples(name).add(name.encode() + photo, "a.jpg")
    registry.store.overwrite(key := f"{log_folder('a')}/00000001.json", b"")
    registry = Registry.open(empty_registry)
    assert verify(registry).faults == [f"{key} is corrupt"]
    assert code_of(lambda: forget(registry, "b")) == "registry_damaged"
    assert registry.store.exists(f"examples/photos/{digest_of(b'a1')}")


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
