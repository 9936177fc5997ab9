import json

import pytest

import everseg
from everseg_core.errors import Error
from everseg_registry.registry import Addition, Registry
from everseg_registry.verify import verify
from tests.support import code_of
from tests.support.classes import renamed


@pytest.fixture
def registry(empty_registry):
    return Registry.open(empty_registry)


def add(registry, name, like="cat", layer=None, replace=False, **card):
    return registry.register([Addition(renamed(like, name, **card), layer)], replace=replace)


def table(registry):
    return [(c.name, c.id, c.version, c.layer) for c in registry.release().classes]


def test_the_same_file_again_publishes_nothing(registry):
    assert add(registry, "a").changed
    again = add(registry, "a")
    assert (again.changed, again.release.number) == (False, 2)


def test_another_file_for_a_known_name_needs_replace(registry):
    add(registry, "caf\u00e9")
    assert code_of(lambda: add(registry, "CAFE\u0301", "dog")) == "class_exists"
    add(registry, "CAFE\u0301", "dog", replace=True)
    assert table(registry) == [("CAFE\u0301", 1, 2, "default")]


def test_ids_and_versions_are_never_reused_even_after_a_rollback(registry):
    add(registry, "a")
    add(registry, "b")
    add(registry, "a", "dog", replace=True)
    registry.rollback(2)
    assert table(registry) == [("a", 1, 1, "default")]
    add(registry, "c")
    add(registry, "a", "bus", replace=True)
    add(registry, "b")
    assert [row[:3] for row in table(registry)] == [("a", 1, 3), ("b", 2, 2), ("c", 3, 1)]


def test_a_new_class_is_added_without_reading_earlier_releases(registry, monkeypatch):
    for name in "abc":
        add(registry, name)
    base, read, numbers = registry.latest(), registry.history.read, []
    monkeypatch.setattr(registry.history, "read", lambda n: numbers.append(n) or read(n))
    add(registry, "d")
    assert min(numbers) == base


def test_the_release_decides_the_layer_and_the_card_only_suggests_one(registry):
    suggesting = renamed("cat", "a", layer="Kinds")
    registry.register([Addition(suggesting)])
    add(registry, "b", layer="KINDS")
    add(registry, "b", "dog", replace=True)
    assert [row[3] for row in table(registry)] == ["Kinds", "Kinds"]
    registry.register([Addition(suggesting, "default")])
    assert not registry.register([Addition(suggesting)]).changed
    assert table(registry)[0] == ("a", 1, 1, "default")


def test_a_layer_keeps_its_arbiter_until_its_own_classes_change(registry):
    first = add(registry, "a").release.artifacts.arbiters
    second = add(registry, "b", "dog", layer="other").release.artifacts.arbiters
    assert second.keys() == {"default", "other"}
    assert second["default"] == first["default"]
    assert registry.remove("B").release.artifacts.arbiters == first


def test_one_bad_file_keeps_the_whole_batch_out(registry):
    batch = [Addition(renamed("cat", "a")), Addition(b"junk", source="b.everseg")]
    with pytest.raises(Error, match=r"b\.everseg: not a class file"):
        registry.register(batch)
    twins = [Addition(renamed("cat", "a")), Addition(renamed("dog", "A"))]
    assert code_of(lambda: registry.register(twins, replace=True)) == "bad_parameter"
    assert registry.release().number == 1


def test_what_does_not_exist_is_named(registry, tmp_path):
    assert code_of(lambda: Registry.open(tmp_path / "nowhere")) == "no_registry"
    assert not (tmp_path / "nowhere").exists()
    assert code_of(lambda: registry.remove("yeti")) == "unknown_class"
    assert {code_of(lambda n=n: registry.rollback(n)) for n in (-1, 0, 2, 10**30)} == {
        "unknown_release"
    }


def test_verify_names_each_damaged_file(registry, empty_registry):
    add(registry, "a")
    first, second = add(registry, "b", "dog").release.classes
    add(registry, "c", "bus")
    blobs = empty_registry / "blobs" / "sha256"
    (blobs / first.digest).unlink()
    (blobs / second.digest).write_bytes(b"rot")
    (empty_registry / "releases" / "00000002.json").write_text("{")
    faults = "\n".join(verify(Registry.open(empty_registry)).faults)
    assert f"{first.digest} is missing: the class 'a'" in faults
    assert f"{second.digest} is corrupt: the class 'b'" in faults
    assert "00000002.json is corrupt" in faults


def test_a_release_of_a_later_format_is_refused_by_its_version(registry, empty_registry):
    later = registry.release().model_dump(mode="json") | {"format": 99, "number": 2}
    (empty_registry / "releases" / "00000002.json").write_text(json.dumps(later))
    with pytest.raises(Error, match="has format 99"):
        registry.release()


@pytest.mark.parametrize("part", ["class", "arbiter"])
def test_nothing_is_published_on_a_corrupt_blob_in_another_layer(registry, empty_registry, part):
    add(registry, "a")
    release = add(registry, "b", "dog", layer="other").release
    entry = release.find("b") if part == "class" else release.artifacts.arbiters["other"]
    registry.blobs.path(entry.digest).write_bytes(b"rot")
    with pytest.raises(Error, match=f"nothing was published: .* is corrupt: the {part}"):
        add(Registry.open(empty_registry), "c", "bus")
    assert code_of(lambda: registry.move_alias("production", 3)) == "registry_damaged"
    assert (registry.latest(), everseg.open(empty_registry).release) == (3, 2)
    assert registry.remove("b").release.number == 4


def test_a_release_names_its_parent_by_digest(registry, empty_registry):
    first, second = add(registry, "a").release, add(registry, "b").release
    assert second.parent_digest == first.digest
    other = first.model_copy(update={"note": "from another history"})
    (empty_registry / "releases" / "00000002.json").write_text(other.model_dump_json())
    assert verify(registry).faults == ["release 2 is not the parent that release 3 recorded"]
