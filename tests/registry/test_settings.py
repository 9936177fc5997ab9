"""A class is its id: its name, layer and confidence are settings of a release."""

import pytest

import everseg
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Addition, Registry
from everseg_training.pipeline import run
from tests.support import CAT, code_of, processes
from tests.support.classes import renamed, starter_path


@pytest.fixture
def registry(starter_registry):
    return Registry.open(starter_registry)


def test_a_rename_changes_the_label_and_nothing_else(registry, starter_registry):
    model = everseg.open(starter_registry)
    before = model.segment(CAT, threshold=0).model_dump()["segments"]
    renaming = registry.set("cat", ClassSettings(name="zz"))
    assert renaming.release.artifacts == registry.release(1).artifacts
    after = model.segment(CAT, threshold=0).model_dump()["segments"]
    assert after == [before[0] | {"label": "zz"}, *before[1:]]


def test_a_stored_least_area_holds_until_a_request_or_a_reset_says_otherwise(
    registry, starter_registry
):
    def store(area):
        return processes.run("set", "cat", "--min-area", area, "--registry", starter_registry)

    model = everseg.open(starter_registry)
    [cat] = model.segment(CAT, classes="cat").segments
    assert store(cat.area + 1).returncode == 0
    assert model.segment(CAT, classes="cat").segments == []
    assert model.segment(CAT, classes="cat", min_area=0).segments == [cat]
    [replaced] = registry.register([Addition(renamed("dog", "cat"))], replace=True).classes
    assert replaced.min_area == cat.area + 1
    assert [store(text).returncode for text in (-1, 2.5, "default")] == [2, 2, 0]
    assert registry.release().find("cat").min_area is None


def test_an_old_name_stays_reserved_and_its_files_find_the_class(registry):
    [entry] = registry.set("cat", ClassSettings(name="kitty", min_confidence=0.3)).classes
    assert code_of(lambda: registry.set("dog", ClassSettings(name="CAT"))) == "name_taken"
    assert not registry.register([Addition(starter_path("cat").read_bytes())]).changed
    other = [Addition(renamed("dog", "cat"))]
    assert code_of(lambda: registry.register(other)) == "class_exists"
    [new] = registry.register(other, replace=True).classes
    assert (new.name, new.id, new.version, new.min_confidence) == ("kitty", entry.id, 2, 0.3)
    with pytest.raises(everseg.Error, match="it is now 'kitty'"):
        registry.remove("cat")
    assert registry.set("kitty", ClassSettings(name="cat")).classes[0].id == entry.id


def test_a_class_that_is_exported_removed_and_registered_returns_as_it_was(registry):
    settings = ClassSettings(layer="pets", name="kitty", min_confidence=0.3)
    [entry] = registry.set("cat", settings).classes
    file = registry.blobs.path(entry.digest).read_bytes()
    registry.remove("kitty")
    registry.remove("dog")
    assert registry.register([Addition(file)]).classes == [entry.model_copy(update={"version": 2})]


def test_replacing_keeps_a_move_that_was_made_during_the_training(
    empty_registry, shapes, monkeypatch
):
    options = {"classes": ["ball"], "registry": empty_registry, "max_images": 2}
    everseg.learn(shapes, layer="toys", **options)
    registry, fit_each = Registry.open(empty_registry), run.fit_each

    def learn_while_another_moves_it(*arguments):
        registry.set("ball", ClassSettings(layer="sport", name="sphere"))
        return fit_each(*arguments)

    monkeypatch.setattr(run, "fit_each", learn_while_another_moves_it)
    [learned] = everseg.learn(shapes, replace=True, seed=1, **options).classes
    [entry] = registry.release().classes
    assert (entry.name, entry.layer, entry.version) == (learned.name, learned.layer, 2)
    assert (entry.name, entry.layer) == ("sphere", "sport")


@pytest.mark.parametrize("fusion", ["arbiter", "logits"])
def test_a_request_overrides_the_stored_confidence(registry, starter_registry, fusion):
    def labels(**options):
        return [s.label for s in model.segment(CAT, classes=["cat"], **options).segments]

    registry.set("cat", ClassSettings(min_confidence=1))
    model = everseg.open(starter_registry)
    assert (labels(fusion=fusion), model.tags(CAT).tags) == ([], [])
    assert labels(fusion=fusion, min_confidence=0.5) == labels(fusion="none") == ["cat"]
    assert labels(fusion=fusion, min_confidence=0, threshold=1) == []
    registry.set("cat", ClassSettings(min_confidence=None))
    assert labels(fusion=fusion) == ["cat"]


def test_a_class_that_only_tags_honours_it_too(empty_registry):
    registry = Registry.open(empty_registry)
    registry.register([Addition(renamed("cat", "cat", head_kind=None))])
    model = everseg.open(empty_registry)
    [tag] = model.tags(CAT).tags
    registry.set("cat", ClassSettings(min_confidence=tag.confidence))
    assert (model.tags(CAT).tags, model.tags(CAT, min_confidence=0.1).tags) == ([], [tag])
