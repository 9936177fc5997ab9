"""An export holds everything, and forgetting leaves nothing."""

import errno
import io
import os
import subprocess
import tempfile
from functools import partial

import numpy as np
import pytest

import everseg
from everseg._examples import examples_in
from everseg._images import to_photo
from everseg_core.masks.rle import Rle
from everseg_registry.blobs import digest_of
from everseg_registry.examples.model import Labels
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Registry
from everseg_registry.stores.folder import FolderStore
from everseg_training.jobs.worker import Worker, WorkerSettings
from tests.conftest import copy_registry
from tests.support import code_of, eventually
from tests.support.jobs import zipped
from tests.support.processes import EVERSEG, TOKEN, Server, run
from tests.support.shapes import BALLS, batch, scene
from tests.training.pipeline.conftest import QUICK, Killed, dying


def traces(registry, examples):
    """The stored files that hold one of these photos, or its name."""
    photos, names = {one.photo for one in examples}, [f'"{one.name}'.encode() for one in examples]
    files = [p for p in registry.rglob("*") if p.is_file() and "blobs" not in p.parts]
    return [p for p in files if digest_of(p) in photos or any(n in p.read_bytes() for n in names)]


def described(registry):
    kept = Registry.open(registry).examples("ball")
    return {
        (one.photo, one.name, one.kind, one.correction, kept.store.labels(one))
        for one in kept.read().current
    }


def test_an_export_is_read_back_without_loss(taught, empty_registry, tmp_path):
    kept = Registry.open(taught).examples("ball")
    ball, (y, x) = scene(30)[1] == 1, np.mgrid[:180, :240]
    void, rejected = Rle.encode(y < 5), Rle.encode((y > 174) & (x < 30))
    given = {
        30: ("mask", Labels(objects=(Rle.encode(ball),), void=void, rejected=rejected)),
        33: ("mask", Labels(objects=(Rle.encode(scene(33)[1] == 1),), separate=False)),
        36: ("positive", None),
        1: ("negative", None),
        4: ("unlabelled", None),
    }
    for index, (kind, labels) in given.items():
        added = kept.add(to_photo(scene(index)[0]).data, f"{index}.png")
        kept.label(added.photo, added.version, kind, labels, correction=index in {30, 36, 1})
    bad = batch(tmp_path / "bad", BALLS[6:12], shuffled=True)
    assert everseg.learn(bad, registry=taught, **QUICK).refused

    before = described(taught)
    with Server(taught) as server:
        packed = server.admin.get("/v1/admin/examples/export", params={"class": "ball"}).content
    (tmp_path / "export.zip").write_bytes(packed)
    assert not everseg.learn(tmp_path / "export.zip", registry=empty_registry, **QUICK).warnings
    assert described(empty_registry) == before

    every = {one.photo for one in kept.read().history}
    everseg.open(taught).examples("ball", out=tmp_path / "out", forget=True)
    assert {digest_of(path) for path in (tmp_path / "out").rglob("*.png")} == every
    aside = everseg.learn(
        tmp_path / "out/set-aside/batch-3", registry=taught, dry_run=True, quick=True, detail="low"
    )
    assert aside.classes[0].images == 6


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("harm", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_forgetting_that_is_cut_off_anywhere_is_finished(taught, tmp_path, monkeypatch, harm):
    examples = everseg.open(taught).examples("ball").examples

    def failing(real):
        def call(*arguments, **keywords):
            if next(steps, None) is None:
                raise harm
            return real(*arguments, **keywords)

        return call

    for allowed in range(100):
        folder, steps = copy_registry(taught, tmp_path / str(allowed)), iter(range(allowed))
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing(os.fsync))
            patch.setattr(FolderStore, "delete", failing(FolderStore.delete))
            try:
                examples_in(Registry.open(folder), "ball", None, True, None, None)
                break
            except (Killed, OSError, everseg.Error):
                pass
        left = examples_in(Registry.open(folder), "ball", None, False, None, None).examples
        assert left == examples if allowed == 0 else not (left or traces(folder, examples))
    assert allowed > 12 and not traces(folder, examples)


@pytest.mark.usefixtures("own_cache")
def test_a_full_disk_gets_its_room_from_the_photos(taught, monkeypatch):
    def fsync(_):
        if len(list((taught / "examples/photos").iterdir())) == 6:
            raise OSError(errno.ENOSPC, "No space left on device")

    registry = Registry.open(taught)
    shared, *own = registry.examples("ball").read().current
    registry.examples("other").add(registry.example_store.photo(shared), "shared.png")
    monkeypatch.setattr(os, "fsync", fsync)
    left = examples_in(registry, "ball", None, True, None, None)
    assert (left.examples, left.deleted.photos, traces(taught, own)) == ([], 5, [])
    assert registry.example_store.photo(shared)


def test_it_covers_a_first_run_that_was_killed_before_its_log(empty_registry, tmp_path):
    with dying(5):  # Of four photos and their four masks.
        everseg.learn(batch(tmp_path / "first", BALLS[:4]), registry=empty_registry, **QUICK)
    registry = Registry.open(empty_registry)
    assert registry.store.keys("examples/photos") and not registry.example_store.folders()
    forget = partial(examples_in, registry, "ball", None, True, None, None)
    assert forget().deleted.photos and registry.store.keys("examples") == []
    assert code_of(forget) == "unknown_class"


def test_it_covers_earlier_labels_and_job_records_and_says_what_stays(taught, tmp_path):
    registry = Registry.open(taught)
    examples = registry.examples("ball").read().current
    first = examples[0]
    registry.examples("other").add(registry.example_store.photo(examples[1]), "shared.png")
    registry.examples("ball").label(first.photo, first.version, "positive", None, correction=True)
    with Server(taught) as server, everseg.Client(server.url, token=TOKEN) as client:
        job = client.submit(classes="ball", dry_run=True, **QUICK)
        assert client.wait(job).classes[0].growth.previews
        deleted = client.examples("ball", forget=True).deleted
        assert client.job(job).result.classes[0].growth.previews == []
    assert (deleted.photos, deleted.held_by) == (5, {"other": [examples[1].name]})
    assert [path.name for path in traces(taught, examples)] == [examples[1].photo]
    assert registry.store.keys("examples/labels") == []

    JobQueue(registry).submit([("dataset", io.BytesIO(b"zip"))], LearnOptions())
    said = run("examples", "other", "--forget", "--registry", taught).stdout
    assert "Deleted 1 " in said and "uploads of unfinished jobs" in said
    assert "Deleted 0 " in run("examples", "other", "--forget", "--registry", taught).stdout


@pytest.mark.usefixtures("own_cache")
def test_it_covers_the_temporary_copies_of_a_killed_run(taught, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "d.zip").write_bytes(zipped(batch(tmp_path / "more", BALLS[6:8])))
    command = [*EVERSEG, "learn", tmp_path / "d.zip", "--add", "--registry", taught]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as learning:
        eventually(lambda: any(scratch.rglob(f"{BALLS[0]}.png")))
        learning.kill()
    assert any(scratch.rglob("*.png"))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert not everseg.open(taught).examples("ball", forget=True).deleted.left
    assert not any(scratch.rglob("*.png"))


def test_a_running_add_does_not_bring_photos_back(taught, tmp_path, meanwhile):
    model, more = everseg.open(taught), batch(tmp_path / "more", BALLS[5:7])
    examples = model.examples("ball").examples
    meanwhile(lambda: model.examples("ball", forget=True))
    assert code_of(lambda: everseg.learn(more, registry=taught, **QUICK)) == "examples_forgotten"
    assert model.release == 2 and not traces(taught, examples)


@pytest.mark.usefixtures("own_cache")
def test_nor_does_a_job_that_was_waiting(taught, tmp_path):
    registry, again = Registry.open(taught), zipped(batch(tmp_path / "again", BALLS[:3]))
    queue, examples = JobQueue(registry), registry.examples("ball").read().current
    options = LearnOptions(replace=True, **QUICK)
    job = queue.submit([("dataset", io.BytesIO(again))], options)
    everseg.open(taught).examples("ball", forget=True)
    with Worker(registry, WorkerSettings()).running():
        job = eventually(lambda: (now := queue.get(job.id)).finished and now)
    assert (job.state, job.code) == (JobState.FAILED, "examples_forgotten")
    assert not traces(taught, examples)
