"""Examples in the store. `tests/training/pipeline` has what `learn` makes of them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_registry.blobs import digest_of
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.forgetting import forget
from everseg_registry.examples.model import StoredExample, file_name
from everseg_registry.examples.states import States
from everseg_registry.examples.storage import log_folder
from everseg_registry.registry import Registry
from everseg_registry.verify import verify
from tests.support import code_of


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
