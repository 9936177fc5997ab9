"""The four promises, on the real backbone."""

import itertools
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.heads import HEAD_KINDS
from everseg_cascade.heads.cache import HeadCache
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions, TagOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_registry.verify import verify
from everseg_training.starter import starter_files
from tests.support import ASTRONAUT, CAT, eventually
from tests.support.classes import renamed, starter_path, unrelated
from tests.support.processes import EVERSEG

PHOTOS = [Photo.from_path(CAT), Photo.from_path(ASTRONAUT)]


def live(registry, engine):
    return Loader(registry, lambda _: engine).load(registry.release())


def own_outputs(cascade, names):
    """The scores and own masks of some classes, for each photo."""
    outputs = []
    for photo in PHOTOS:
        segments = cascade.segment(photo, SegmentOptions(classes=names, fusion="none")).segments
        tags = cascade.tags(photo, TagOptions(classes=names)).tags
        outputs.append(({t.label: t.score for t in tags}, {s.label: s.rle for s in segments}))
    return outputs


def final_answers(cascade, names):
    return [
        (
            [
                s.model_dump(exclude={"id"})
                for s in cascade.segment(p, SegmentOptions(classes=names)).segments
            ],
            cascade.tags(p, TagOptions(classes=names)).tags,
        )
        for p in PHOTOS
    ]


class TestAClassNeverChanges:
    def test_scores_and_own_masks_survive_hundreds_of_neighbours(self, empty_registry, engine):
        registry, names = Registry.open(empty_registry), ["cat", "person", "dog"]
        alone = {}
        for name in names:
            registry.register([Addition(starter_path(name).read_bytes())])
            alone[name] = own_outputs(live(registry, engine), [name])
            registry.remove(name)
        assert "cat" in alone["cat"][0][1]
        assert "person" in alone["person"][1][1]

        crowd = [unrelated(f"{'az'[n % 2]} {n}", n) for n in range(300)]
        changes = [
            lambda: registry.register([Addition(path.read_bytes()) for path in starter_files()]),
            lambda: registry.register([Addition(renamed("cat", "kitten"))]),
            lambda: registry.register([Addition(data) for data in crowd]),
            lambda: registry.register([Addition(renamed("cat", "bird"))], replace=True),
            lambda: registry.remove("aeroplane"),
        ]
        for change in changes:
            change()
            cascade = live(registry, engine)
            assert {name: own_outputs(cascade, [name]) for name in names} == alone

    def test_the_order_of_registering_changes_no_answer(
        self, starter_registry, empty_registry, engine
    ):
        files, registry = starter_files(), Registry.open(empty_registry)
        random.Random(0).shuffle(files)
        for batch in (files[:7], files[7:]):
            registry.register([Addition(path.read_bytes()) for path in batch])
        names = [path.stem for path in files]
        in_order = live(Registry.open(starter_registry), engine)
        assert final_answers(live(registry, engine), names) == final_answers(in_order, names)

    def test_a_class_in_another_layer_leaves_final_answers_alone(self, starter_registry, engine):
        registry, names = Registry.open(starter_registry), [p.stem for p in starter_files()]
        before = final_answers(live(registry, engine), names)

        registry.register([Addition(renamed("cat", "animal"), layer="kinds")])
        assert final_answers(live(registry, engine), names) == before
        tags = live(registry, engine).tags(PHOTOS[0], TagOptions()).tags
        assert {"cat", "animal"} <= {tag.label for tag in tags}

        registry.register([Addition(renamed("cat", "animal"), layer="default")])
        assert final_answers(live(registry, engine), names) != before


class TestCostFollowsTheImage:
    def test_an_unrouted_head_is_neither_loaded_nor_run(
        self, starter_registry, engine, monkeypatch
    ):
        loaded, ran, passes = [], [], []
        kind = HEAD_KINDS[
            live(Registry.open(starter_registry), engine).members[0].file.card.head_kind
        ]
        load, logits, run = ClassFile.head, kind.logits, engine.serving().run
        monkeypatch.setattr(ClassFile, "head", lambda f: loaded.append(f.card.name) or load(f))
        monkeypatch.setattr(
            kind, "logits", lambda head, features: ran.append(1) or logits(head, features)
        )
        monkeypatch.setattr(engine.serving(), "run", lambda pixels: passes.append(1) or run(pixels))

        cascade = live(Registry.open(starter_registry), replace(engine, heads=HeadCache()))
        assert loaded == []
        routed = cascade.segment(PHOTOS[0], SegmentOptions()).routed
        assert "cat" in routed
        assert len(routed) < 10
        assert (loaded, len(ran), len(passes)) == (routed, len(routed), 1)

        cascade.segment(PHOTOS[0], SegmentOptions())
        assert (loaded, len(ran)) == (routed, 2 * len(routed))

    def test_the_head_cache_is_bounded_and_changes_no_answer(self, starter_registry, engine):
        registry, every_head = Registry.open(starter_registry), SegmentOptions(threshold=0)
        roomy = live(registry, engine)
        limit = 3 * roomy.members[0].file.head().nbytes
        heads = HeadCache(limit)
        answer = live(registry, replace(engine, heads=heads)).segment(PHOTOS[0], every_head)
        assert heads.loads == 20
        assert 0 < heads.nbytes <= limit
        assert answer == roomy.segment(PHOTOS[0], every_head)


def test_under_load_every_answer_comes_wholly_from_the_release_it_names(server):
    """Promise 3."""
    stop, answers = threading.Event(), []

    def ask(**params):
        response = server.http.post("/v1/segment", content=PHOTOS[0].data, params=params)
        assert response.status_code == 200
        assert response.headers["Everseg-Release"] == str(response.json()["release"])
        return response.json()

    def stream():
        while not stop.is_set():
            answers.append(ask())

    def wait_for(response):
        assert response.is_success, response.text
        eventually(lambda: any(a["release"] == response.json()["release"] for a in answers))

    first = ask()
    with ThreadPoolExecutor(3) as pool:
        streams = [pool.submit(stream) for _ in range(3)]
        try:
            for name in ("pet", "animal"):
                added = renamed("cat", name, layer=name)
                wait_for(server.admin.post("/v1/admin/classes", content=added))
            wait_for(server.admin.delete(f"/v1/admin/classes/{first['segments'][0]['id']}"))
            wait_for(server.admin.post("/v1/admin/rollback", json={"release": 1}))
        finally:
            stop.set()
        for future in streams:
            future.result()

    pinned = {number: ask(release=number) for number in range(1, 6)}
    assert all(answer == pinned[answer["release"]] for answer in answers)
    labels = [
        {s["label"] for s in pinned[n]["segments"]} & {"cat", "pet", "animal"} for n in (2, 3, 4)
    ]
    assert labels == [{"cat", "pet"}, {"cat", "pet", "animal"}, {"pet", "animal"}]
    assert pinned[5] == first | {"release": 5}


# Registers one file, and dies at the given one of its calls that touch the disk.
DYING_PUBLISHER = """
import itertools, os, signal, sys
from pathlib import Path
from everseg_registry.registry import Addition, Registry

calls = itertools.count()

def fatal(function):
    def wrapper(*arguments, **options):
        if next(calls) == int(sys.argv[3]):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)
    return wrapper

os.fsync, os.link, os.unlink = map(fatal, (os.fsync, os.link, os.unlink))
Registry.open(sys.argv[1]).register([Addition(Path(sys.argv[2]).read_bytes())])
"""


class TestAnAcknowledgedChangeIsStored:
    def test_racing_publishers_all_land(self, empty_registry, engine):
        files = starter_files()[:8]
        racers = [
            subprocess.Popen([*EVERSEG, "register", path, "--registry", empty_registry])
            for path in files
        ]
        assert [racer.wait() for racer in racers] == [0] * 8
        registry = Registry.open(empty_registry)
        release = registry.release()
        assert release.number == 9
        assert {entry.name for entry in release.classes} == {path.stem for path in files}
        assert [entry.id for entry in release.classes] == list(range(1, 9))
        assert verify(registry).ok

    @pytest.mark.parametrize("winner", ["cat", "sheep"])
    def test_a_loser_fits_the_arbiter_again(self, empty_registry, winner, monkeypatch):
        loser, rival = Registry.open(empty_registry), Registry.open(empty_registry)
        create = loser.store.create

        def overtaken(key, content):
            if key == "releases/00000002.json":
                rival.register([Addition(starter_path(winner).read_bytes())])
            return create(key, content)

        monkeypatch.setattr(loser.store, "create", overtaken)
        raced = loser.register([Addition(starter_path("dog").read_bytes())]).release
        rival.rollback(1)
        calm = rival.register([Addition(starter_path(n).read_bytes()) for n in (winner, "dog")])
        assert (raced.number, raced.artifacts) == (3, calm.release.artifacts)

    def test_a_publisher_killed_at_any_step_leaves_a_whole_registry(self, empty_registry, tmp_path):
        landed = []
        for step in itertools.count():
            file = tmp_path / "class.everseg"
            file.write_bytes(unrelated(f"class {step}", step))
            command = [sys.executable, "-c", DYING_PUBLISHER, empty_registry, file, str(step)]
            status = subprocess.run(command).returncode
            registry = Registry.open(empty_registry)
            assert verify(registry).faults == []
            landed.append(f"class {step}" in {entry.name for entry in registry.release().classes})
            if status == 0:
                break
            assert status == -signal.SIGKILL
        assert landed == sorted(landed)
        assert landed.count(False) >= 6
        assert landed.count(True) >= 2
