"""Publishing the file that was previewed, and photos that are set aside by hand."""

import time

import pytest

import everseg
from everseg_cascade.networks.hardware import Hardware
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.forgetting import finish_forgetting, forget
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.previews import Previews
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.inputs import Request
from everseg_training.pipeline.run import train
from everseg_training.training_set import Answers
from tests.conftest import copy_registry
from tests.support import code_of
from tests.training.pipeline.conftest import QUICK


def relabel(registry, example, *, removed):
    kept = registry.examples("ball")
    seen, labels = kept.find(example.photo).version, kept.store.labels(example)
    kept.label(example.photo, seen, example.kind, labels, correction=False, removed=removed)


@pytest.fixture(scope="module")
def previewed_template(taught_template, tmp_path_factory):
    """With one photo removed, and then a preview taken through a worker's steps."""
    folder = tmp_path_factory.mktemp("previewed")
    registry = Registry.open(copy_registry(taught_template, folder / "registry"))
    relabel(registry, registry.examples("ball").read().current[0], removed=True)
    queue, options = JobQueue(registry), LearnOptions(classes=("ball",), dry_run=True, **QUICK)
    job = queue.submit([], options, preview=True)
    request = Request(options, [], Answers(), job.created)
    trained = train(request, Snapshot.newest(registry), Hardware(), folder)
    Previews(registry).hold(job.id, trained)
    step = queue.advance(queue.step(job.id), trained=trained)
    queue.advance(step, state=JobState.DONE, result=trained.learning)
    return folder / "registry", job.id, trained.learning.classes[0].digest


@pytest.fixture
def previewed(previewed_template, tmp_path):
    template, *rest = previewed_template
    return Registry.open(copy_registry(template, tmp_path / "registry")), *rest


def test_the_very_file_goes_live_once_whatever_else_has_changed(previewed):
    registry, job, digest = previewed
    registry.set("ball", ClassSettings(name="orb", layer="toys"))
    registry.examples("orb").add(b"an unlabelled photo", "new.png")
    first, again = (Previews(registry).publish(job) for _ in range(2))
    [entry] = registry.release().classes
    assert (entry.name, entry.layer, entry.version, entry.digest) == ("orb", "toys", 2, digest)
    assert first.release == again.release == registry.latest()
    assert registry.store.keys("previews") == []


@pytest.mark.parametrize("change", ["edit", "forget", "remove", "roll back", "a day"])
def test_a_preview_that_is_out_of_date_is_refused(previewed, change, monkeypatch):
    registry, job, digest = previewed
    example = registry.examples("ball").read().current[0]
    if change == "edit":
        relabel(registry, example, removed=True)
    elif change == "forget":
        forget(registry, "ball", photo=example.photo, if_version=example.version)
        assert registry.store.keys("previews") == []
    elif change == "a day":
        monkeypatch.setattr(time, "time", lambda now=time.time(): now + 25 * 3600)  # noqa: B008
        finish_forgetting(registry)
    else:
        registry.remove("ball") if change == "remove" else registry.rollback(1)
    before = registry.latest()
    assert code_of(lambda: Previews(registry).publish(job)) in {"stale_preview", "class_changed"}
    assert registry.latest() == before
    assert not registry.store.exists(f"blobs/sha256/{digest}")


def test_a_removed_photo_is_not_learned_and_can_return(previewed, tmp_path):
    registry, job, _ = previewed
    assert Previews(registry).publish(job).result.classes[0].images == 5
    listed = everseg.open(registry.store.location).examples("ball", out=tmp_path / "out")
    assert (listed.images, listed.removed, listed.set_aside) == (5, 1, {})
    assert len(list((tmp_path / "out/set-aside/removed/images").iterdir())) == 1
    registry.rollback(2)  # The removal stands.
    listed = registry.examples("ball").read().listing()
    assert (listed.images, len(listed.current)) == (5, 5)
    relabel(registry, next(one for one in listed.examples if one.removed), removed=False)
    listed = registry.examples("ball").read().listing()
    assert (listed.images, listed.pending, listed.removed) == (6, 1, 0)
