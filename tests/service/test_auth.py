"""Keys and tokens, on a server that also has small limits."""

import json
import socket
from contextlib import closing

import pytest

from tests.conftest import copy_registry
from tests.support import CAT, eventually
from tests.support.processes import TOKEN, Server

KEYS = ["first-key", "second-key"]


@pytest.fixture(scope="module")
def keyed(empty_template, tmp_path_factory):
    registry = copy_registry(empty_template, tmp_path_factory.mktemp("keyed") / "registry")
    env = {
        "EVERSEG_API_KEY": ",".join(KEYS),
        "EVERSEG_DEADLINE": "2",
        "EVERSEG_MAX_DATASET_MB": "1",
        "EVERSEG_MAX_MEGAPIXELS": "1",
    }
    with Server(registry, env=env) as server:
        yield server


def bearer(token):
    return {"Authorization": f"Bearer {token}".encode()}


def first_answer(server, path, headers=""):
    """To a request whose body never comes."""
    address = ("127.0.0.1", server.http.base_url.port)
    with closing(socket.create_connection(address, timeout=120)) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n{headers}\r\n"
        connection.sendall(head.encode())
        return int(connection.recv(12).split()[1])


def test_every_route_but_the_probes_is_guarded(keyed):
    paths = keyed.http.get("/openapi.json").json()["paths"]
    guarded = [(m, path) for path in paths for m in paths[path] if path.startswith("/v1/")]
    assert len(guarded) >= 12
    for method, path in guarded:
        url = path.replace("{id}", "1")
        assert keyed.http.request(method, url).status_code == 401, path
        assert paths[path][method]["security"]
        if "/admin/" in path:
            assert keyed.http.request(method, url, headers=bearer(KEYS[0])).status_code == 401
            assert keyed.http.request(method, url, auth=("admin", TOKEN)).status_code == 401
    assert all(keyed.http.get(path).is_success for path in ("/healthz", "/readyz", "/metrics"))


def test_the_metrics_by_class_need_a_key(keyed):
    def scrape(headers):
        text = keyed.http.get("/metrics", headers=headers).text
        return "everseg_live_release" in text, "class=" in text

    assert scrape({}) == scrape(bearer("wrong")) == (True, False)
    assert scrape(bearer(KEYS[0])) == scrape(bearer(TOKEN)) == (True, True)


@pytest.mark.parametrize("key", [*KEYS, TOKEN])
def test_a_key_works_as_a_bearer_or_as_a_password(keyed, key):
    assert keyed.http.get("/v1/classes", headers=bearer(key)).is_success
    assert keyed.http.get("/v1/classes", auth=("anyone", key)).is_success


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer first", "Bearer first-keyé", "Basic !", "Basic a", "first-key"]
)
def test_anything_else_is_refused(keyed, header):
    answer = keyed.http.get("/v1/classes", headers={"Authorization": header.encode()})
    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "path", ["/v1/segment", "/v1/admin/classes", "/v1/admin/jobs", "/v1/admin/rollback"]
)
def test_the_token_is_checked_before_the_body_is_read(keyed, path):
    assert first_answer(keyed, path) == 401


def test_an_upload_that_stalls_is_given_up(keyed):
    assert first_answer(keyed, "/v1/tags", f"Authorization: Bearer {TOKEN}\r\n") == 400


def test_limits_come_from_the_environment(keyed):
    answer = keyed.admin.post("/v1/admin/jobs", files={"dataset": bytes(2 * 2**20)})
    assert (answer.status_code, "1 MiB" in answer.text) == (413, True)
    huge = CAT.read_bytes()
    size = huge.rindex(b"\xff\xc0") + 5 if b"\xff\xc0" in huge else huge.index(b"\xff\xc2") + 5
    answer = keyed.admin.post("/v1/tags", content=huge[:size] + b"\x08\0\x08\0" + huge[size + 4 :])
    assert (answer.status_code, "1 megapixels" in answer.text) == (413, True)


def test_no_token_reaches_the_log_and_no_path_breaks_a_line(keyed):
    keyed.http.get("/v1/classes", headers=bearer("hf_not-ours"), params={"token": KEYS[0]})
    keyed.admin.get("/a%0Ab", headers={"X-Request-ID": "the-last"})
    eventually(lambda: "the-last" in keyed.log)
    assert not any(secret in keyed.log for secret in [*KEYS, TOKEN, "hf_not-ours"])
    assert [json.loads(line) for line in keyed.log.splitlines()][-1]["path"] == "/a\nb"
