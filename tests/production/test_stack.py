"""The topology of docker-compose.yml, on a real nginx, Redis and SeaweedFS."""

import itertools
import json

import pytest

from everseg_registry.blobs import digest_of
from everseg_registry.registry import Addition, Registry
from everseg_registry.verify import verify
from tests.production import drills
from tests.production.traffic import audit, traffic
from tests.support import CAT, eventually
from tests.support.jobs import zipped
from tests.support.processes import Server, run


def test_an_upload_is_served_by_every_replica_though_its_worker_is_killed(stack, shapes):
    job, releases = drills.kill_while_training(stack, zipped(shapes), classes="ball", max_images=2)
    assert (job["state"], job["attempts"]) == ("done", 2), job
    assert releases == [job["release"]]
    for client in stack.replicas.values():
        eventually(lambda client=client: "ball" in drills.live_names(client))
    eventually(lambda: stack.registry().store.keys("uploads") == [])


def test_a_hint_from_the_command_line_reaches_a_replica_that_does_not_poll(stack):
    with Server(None, "--poll", 3600, env=stack.environment("replica-1")) as server:
        eventually(lambda: "everseg_redis_up 1.0" in server.http.get("/metrics").text)
        assert run("remove", "cat", env=stack.environment("publisher")).returncode == 0
        eventually(lambda: "cat" not in drills.live_names(server.http))

        # What it missed while Redis was away, it finds as it subscribes again.
        stack.kill("redis")
        number = stack.registry().remove("dog").release.number
        eventually(lambda: min(drills.live_releases(stack)) == number)  # these poll
        assert "dog" in drills.live_names(server.http)
        stack.start("redis")
        eventually(lambda: "dog" not in drills.live_names(server.http))


def test_no_answer_fails_or_mixes_releases_while_they_change(stack):
    with traffic(stack) as readers:
        operations = drills.churn(stack)
        list(itertools.islice(operations, 15))
        while len({answer.headers["Everseg-Release"] for answer in list(readers.results)}) < 4:
            next(operations)
    report = audit(stack, readers.results)
    assert (report["failed"], report["mixed"]) == (0, 0)


def test_eight_racing_publishers_lose_nothing(stack):
    report = drills.race(stack, publishers=8, each=1)
    assert report == {"acknowledged": 8, "lost": 0, "consecutive": True, "distinct_ids": True}


def test_a_killed_replica_costs_no_change_and_no_answer(stack):
    report = drills.kill_while_publishing(stack, "replica-1")
    assert (report["lost"], report["failed"], report["mixed"], report["faults"]) == (0, 0, 0, [])
    assert set(report["refused"]) <= {503}


def test_replicas_serve_and_restart_while_s3_is_dead_and_nothing_is_lost(stack):
    def restart_a_replica():
        client = stack.replicas["replica-2"]
        before = drills.live_names(client)
        stack.kill("replica-2")
        stack.start("replica-2")
        assert drills.live_names(client) >= before
        assert client.post("/v1/tags", content=CAT.read_bytes()).json()["tags"]
        assert "everseg_registry_up 0.0" in client.get("/metrics").text

    report = drills.kill_while_publishing(stack, "s3", restart_a_replica)
    assert (report["lost"], report["failed"], report["mixed"], report["faults"]) == (0, 0, 0, [])
    assert report["refused"] == [503]


@pytest.mark.parametrize("fault", ["corrupt", "missing"])
def test_a_damaged_blob_never_replaces_a_good_release(stack, fault):
    registry, (name, file) = stack.registry(), drills.new_class()
    good, key = registry.latest(), f"blobs/sha256/{digest_of(file)}"
    eventually(lambda: min(drills.live_releases(stack)) == good)

    def damage_and_append(release):
        """After the publisher's own check, and before any replica can look."""
        if fault == "corrupt":
            registry.store.overwrite(key, file[:-1])
        else:
            registry.store.delete(key)
        return append(release)

    append, registry.history.append = registry.history.append, damage_and_append
    registry.register([Addition(file)])
    try:
        for replica in stack.replicas:
            eventually(lambda replica=replica: f"{key} is {fault}" in stack.log(replica))
        assert drills.live_releases(stack) == [good, good]
        # This machine's mirror has the blob whole, which must not hide the fault.
        [found] = verify(registry).faults
        assert f"{key} is {fault}" in found and name in found
        answer = stack.admin.post("/v1/admin/rollback", json={"release": good})
        assert answer.json()["release"] == good + 2
        eventually(lambda: drills.live_releases(stack) == [good + 2, good + 2])
    finally:
        registry.store.overwrite(key, file)


def test_a_damaged_mirror_is_fetched_again(stack):
    registry = stack.registry()
    digest = registry.release().find("cat").digest
    registry.blobs.path(digest).write_bytes(b"rot")
    assert digest_of(Registry(registry.store).blobs.path(digest)) == digest


def test_the_proxy_passes_errors_and_ids_on_and_hides_metrics(stack):
    answer = stack.http.post("/v1/admin/jobs", headers={"X-Request-ID": "through-the-proxy"})
    assert (answer.status_code, answer.json()["code"]) == (401, "unauthorized")
    assert answer.headers["X-Request-ID"] == "through-the-proxy"
    assert stack.http.get("/metrics").json()["code"] == "not_found"


def test_logs_are_json_and_hold_no_secret(stack):
    secrets = [
        stack.environment("replica-1")[n] for n in ("EVERSEG_ADMIN_TOKEN", "AWS_SECRET_ACCESS_KEY")
    ]
    log = "".join(stack.log(name) for name in (*stack.replicas, "worker"))
    assert [json.loads(line)["message"] for line in log.splitlines()]
    assert not any(secret in log for secret in secrets)
