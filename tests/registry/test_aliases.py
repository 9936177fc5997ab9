from concurrent.futures import ThreadPoolExecutor

import pytest

import everseg
from everseg_registry.registry import Registry
from everseg_registry.verify import verify
from tests.support import code_of


@pytest.fixture
def registry(starter_registry):
    registry = Registry.open(starter_registry)
    registry.remove("cat")
    return registry


def test_a_model_moves_only_with_its_alias(registry, starter_registry):
    registry.move_alias("Production", 1)
    model = everseg.open(starter_registry, release="production")
    registry.remove("dog")
    assert (model.release, "cat" in model.classes) == (1, True)
    assert registry.move_alias("production", "2").previous == 1
    assert (model.release, registry.latest()) == (2, 3)
    assert registry.rollback("production").release.classes == registry.release(2).classes


@pytest.mark.parametrize("name", ["7", "1.0", "1_000", "", "../x", "a/b", "a b", "x" * 65, "-1"])
def test_a_number_or_a_path_is_no_alias(registry, name):
    assert code_of(lambda: registry.move_alias(name, 1)) == "bad_parameter"


def test_of_guarded_moves_at_once_one_lands(registry, starter_registry):
    def move(_):
        try:
            return Registry.open(starter_registry).move_alias("live", 2, if_previous=1).release
        except everseg.Error as error:
            return error.code

    assert code_of(lambda: registry.release("live")) == "unknown_alias"
    registry.move_alias("live", 1, if_previous=0)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(str, pool.map(move, range(4)))) == ["2", *["stale_alias"] * 3]


def test_an_alias_never_stands_for_another_release_of_its_number(registry, starter_registry):
    registry.move_alias("production", 2)
    (starter_registry / "releases" / "00000002.json").unlink()
    registry.remove("dog")
    assert code_of(lambda: registry.release("production")) == "registry_damaged"
    assert "alias production" in verify(registry).faults[0]
    registry.move_alias("production", 2)
    assert verify(registry).ok
