"""Which release a replica serves when it lags, or when the registry is damaged."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from everseg_core.errors import NotFoundError
from everseg_registry.errors import DamagedError
from everseg_registry.registry import Addition, Registry
from everseg_registry.verify import verify
from everseg_service.live import LiveRelease
from tests.support import CAT, eventually
from tests.support.classes import unrelated
from tests.support.processes import Server


def add(registry, name):
    return registry.register([Addition(unrelated(name, len(name)))]).release


def damage(folder, release, part):
    if part == "release":
        path = folder / "releases" / f"{release.number:08}.json"
    else:
        path = folder / "blobs" / "sha256" / release.classes[-1].digest
    path.unlink()
    if part != "missing blob":
        path.write_bytes(b"rot")


@pytest.fixture
def start(starter_registry, engine):
    return lambda: LiveRelease(Registry.open(starter_registry), lambda _: engine)


def test_asking_for_a_newer_release_makes_a_replica_catch_up(start, starter_registry):
    live = start()
    add(Registry.open(starter_registry), "new")
    assert live.current.release == 1
    assert live.cascade(2) is live.current
    assert (live.cascade(1).release, live.current.release) == (1, 2)
    with pytest.raises(NotFoundError):
        live.cascade(3)


def test_a_job_is_not_done_until_the_other_workers_were_told_once(start, starter_registry):
    live, told = start(), []
    live.others_follow = lambda: told.append(live.current.release)
    add(Registry.open(starter_registry), "new")
    live.refresh()  # This worker has polled, and the others may not have.
    live.follow_release(2)
    live.follow_release(2)
    assert told == [2]


@pytest.mark.parametrize("part", ["corrupt blob", "missing blob", "release"])
def test_the_newest_good_release_is_served_and_rollback_heals(start, starter_registry, part):
    live, registry = start(), Registry.open(starter_registry)
    add(registry, "good")
    damage(starter_registry, add(registry, "damaged"), part)
    with pytest.raises(DamagedError, match="release 3 cannot be served"):
        live.refresh()
    assert (live.current.release, live.latest, start().current.release) == (2, 3, 2)
    assert not verify(registry).ok
    assert Registry.open(starter_registry).rollback(2).release.number == 4
    live.refresh()
    assert live.current.release == 4


def test_a_server_starts_on_damage_is_rolled_back_and_stops_gracefully(starter_registry):
    damage(starter_registry, add(Registry.open(starter_registry), "damaged"), "release")
    with Server(starter_registry) as server:
        assert server.http.get("/readyz").json()["release"] == 1
        assert [r["release"] for r in server.http.get("/v1/releases").json()["releases"]] == [1]
        refused = server.admin.post("/v1/admin/classes", content=unrelated("more", 1))
        assert (refused.status_code, refused.json()["code"]) == (503, "registry_damaged")
        assert server.admin.post("/v1/admin/rollback", json={"release": 1}).json()["release"] == 3

        def half_before_sigterm():
            image = CAT.read_bytes()
            yield image[:100]
            eventually(lambda: "everseg_upload_bytes 100.0" in server.admin.get("/metrics").text)
            server.process.send_signal(signal.SIGTERM)
            yield image[100:]

        answer = server.http.post("/v1/tags", content=half_before_sigterm())
        assert (answer.json()["release"], answer.json()["tags"][0]["label"]) == (3, "cat")
        assert server.process.wait(60) == 0


def test_an_old_release_that_is_slow_to_load_holds_up_no_new_one(start, starter_registry):
    registry = Registry.open(starter_registry)
    old = add(registry, "old")
    registry.remove("old")
    live, stalled, go_on = start(), threading.Event(), threading.Event()
    path = live._registry.blobs.path

    def slow_path(digest):
        if digest == old.find("old").digest:
            stalled.set()
            assert go_on.wait(60)
        return path(digest)

    live._registry.blobs.path = slow_path
    with ThreadPoolExecutor(1) as pool:
        pinned = pool.submit(live.cascade, old.number)
        assert stalled.wait(60)
        newest = add(registry, "newest").number
        assert live.cascade(newest) is live.current and not pinned.done()
        go_on.set()
        assert pinned.result().release == old.number


def test_a_replica_goes_back_with_a_restored_backup(start, starter_registry):
    registry = Registry.open(starter_registry)
    add(registry, "a")
    add(registry, "bb")
    live = start()
    assert "a" in {member.name for member in live.cascade(2).members}
    for number in (3, 2):
        (starter_registry / "releases" / f"{number:08}.json").unlink()
    live.refresh()
    assert (live.current.release, live.latest) == (1, 1)
    assert [add(registry, name).number for name in ("ccc", "dddd")] == [2, 3]
    live.refresh()
    assert {member.name for member in live.cascade(2).members} & {"a", "ccc"} == {"ccc"}
