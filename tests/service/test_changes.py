"""Guarded changes and aliases, through the routes, the client and the command line."""

import shutil

import pytest

import everseg
from everseg_registry.registry import Registry
from tests.conftest import copy_registry
from tests.support import CAT, code_of, eventually
from tests.support.classes import starter_path, unrelated
from tests.support.processes import TOKEN, Server, run, run_json


@pytest.fixture(scope="module")
def server(starter_template, tmp_path_factory):
    """It follows `production`, which is at release 1 of 2."""
    folder = copy_registry(starter_template, tmp_path_factory.mktemp("changes") / "registry")
    Registry.open(folder).remove("bus")
    assert run_json("alias", "production", 1, "--registry", folder)["release"] == 1
    with Server(folder, "--follow", "production", "--poll", 0.05) as running:
        yield running


@pytest.fixture
def client(server):
    with everseg.Client(server.url, token=TOKEN) as opened:
        yield opened


def test_every_route_that_changes_refuses_a_stale_release(server, client, shapes):
    newest = client.releases(last=1)[0].release
    requests = [
        ("POST", "classes", {"content": unrelated("new", 0)}),
        ("PATCH", "classes/8", {"json": {"layer": "pets"}}),
        ("DELETE", "classes/8", {}),
        ("POST", "rollback", {"json": {"release": 1}}),
        ("PUT", "aliases/canary", {"json": {"release": 1}}),
    ]
    for method, path, body in requests:
        answer = server.admin.request(method, f"/v1/admin/{path}?if_release=1", **body)
        assert (answer.status_code, answer.json()["code"]) == (409, "stale_release")
    calls = [
        lambda: client.submit(shapes, if_release=1),
        lambda: client.remove("bus", if_release=1),
        lambda: client.set("cat", layer="pets", if_release=99),
        lambda: everseg.learn(shapes, registry=server.registry, if_release=1),
    ]
    assert {code_of(call) for call in calls} == {"stale_release"}
    assert client.releases(last=1)[0].release == newest


def test_every_command_that_changes_refuses_a_stale_release(server):
    commands = [["register", starter_path("bus")], ["set", "cat", "--layer", "x"], ["upgrade"]]
    for command in [*commands, ["remove", "cat"], ["rollback", 1], ["alias", "canary", 1]]:
        result = run(*command, "--if-release", 1, "--registry", server.registry)
        assert (result.returncode, "nothing was changed" in result.stderr) == (2, True)


def test_a_follower_moves_only_with_its_alias(server, client):
    newest = client.releases(last=1)[0].release
    change = client.set("cat", rename="kitty", min_confidence=0.25, if_release=newest)
    assert (change.classes[0].name, change.classes[0].min_confidence) == ("kitty", 0.25)
    assert client.tags(CAT, release=change.release).tags[0].label == "kitty"
    assert client.set("kitty", min_confidence=None).classes[0].min_confidence is None
    assert (client.tags(CAT).release, client.tags(CAT).tags[0].label) == (1, "cat")
    client.alias("canary", change.release)
    assert client.tags(CAT, release="canary").release == change.release
    client.alias("production", "canary", if_previous=1)
    assert client.tags(CAT).release == change.release
    assert f"everseg_alias_release {change.release}.0" in server.http.get("/metrics").text
    assert [alias.name for alias in client.aliases()] == ["canary", "production"]
    Registry.open(server.registry).move_alias("production", 1)
    eventually(lambda: server.http.get("/readyz").json()["release"] == 1)
    assert "everseg_alias_release 1.0" in server.http.get("/metrics").text


@pytest.mark.parametrize("body", [{"min_confidence": 2}, {"name": " "}, {"minconfidence": 0.3}])
def test_a_wrong_setting_is_refused(server, body):
    assert server.admin.patch("/v1/admin/classes/8", json=body).status_code == 422


def test_a_server_follows_a_restored_backup_and_leaves_a_vanished_folder_alone(
    starter_registry, shapes
):
    def metric(line):
        return f"\neverseg_{line}\n" in server.http.get("/metrics").text

    with Server(starter_registry, "--poll", 0.05) as server:
        client = everseg.Client(server.url, token=TOKEN)
        assert client.remove("cat").release == 2
        (starter_registry / "releases" / "00000002.json").unlink()
        assert Registry.open(starter_registry).remove("dog").release.number == 2
        eventually(lambda: [tag.label for tag in client.tags(CAT).tags] == ["cat"])
        assert client.releases()[-1].change == "remove dog"
        assert metric("registry_rewinds_total 1.0") and "no longer holds release 2" in server.log

        shutil.rmtree(starter_registry)
        eventually(lambda: metric("registry_up 0.0"))
        assert code_of(lambda: client.submit(shapes)) == "storage_unavailable"
        assert client.tags(CAT, threshold=1).release == 2
        assert not starter_registry.exists()
