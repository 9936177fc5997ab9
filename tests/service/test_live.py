"""Which release a replica serves when it lags, or when the registry is damaged."""

import signal

import pytest

from everseg_cascade.errors import NotFoundError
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
