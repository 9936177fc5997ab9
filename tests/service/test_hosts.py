"""A web page that the user visits must not reach a server on loopback."""

import socket

import pytest
from fastapi.testclient import TestClient

from everseg_service.admission.hosts import allowed_hosts, refusal
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.server import listen
from everseg_service.settings import Settings
from tests.support import CAT, need
from tests.support.processes import Server, run

ALLOWED = allowed_hosts(["Seg.example, 10.0.0.5", "[fd00::1] localhost:8080"])


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        *((name, None, None) for name in ["localhost", "LOCALHOST.:1", "a.localhost", "[::1]:80"]),
        *(
            (name, None, None)
            for name in ["127.8.0.1:80", "seg.example:443", "[fd00::1]", "10.0.0.5"]
        ),
        *((name, None, 421) for name in ["page.example", "localhost.page.example", "0.0.0.0", ""]),
        *((name, None, 421) for name in ["127.0.0.1.page.example", "xseg.example", "a@localhost"]),
        *((address, None, None) for address in ["192.0.2.7:8000", "[2001:db8::7]:8000"]),
        ("192.0.2.7:8000", "http://page.example", 403),
        ("page.example", "http://page.example", 421),
        ("localhost:8000", "http://localhost:8000", None),
        ("127.0.0.1:8000", "https://seg.example", None),
        ("127.0.0.1:8000", "http://localhost:8080", None),
        *(("localhost:8000", page, 403) for page in ["http://page.example", "null", ""]),
        *(("localhost:8000", page, 403) for page in ["http://localhost:3000", "http://localhost"]),
    ],
)
def test_who_is_answered(host, origin, status):
    headers = {"host": host} | ({} if origin is None else {"origin": origin})
    assert (refusal(headers, ALLOWED) or [None])[0] == status


def test_on_loopback_it_is_the_default_on_every_kind_of_route(empty_template):
    with Server(empty_template) as server:
        for path in ("/", "/console/js/main.js", "/healthz", "/v1/classes", "/docs", "/absent"):
            answer = server.http.get(path, headers={"Host": "page.example"})
            assert (answer.status_code, answer.json()["code"]) == (421, "misdirected_request")
            assert "--allowed-host" in answer.json()["error"]
        proxied = {"Origin": "http://localhost:8444"}
        paths = ("/console/js/main.js", "/v1/classes")
        assert [server.http.get(path, headers=proxied).status_code for path in paths] == [200, 403]
        for origin, status in [("http://page.example", 403), (server.url, 200)]:
            answer = server.http.post(
                "/v1/tags", content=CAT.read_bytes(), headers={"Origin": origin}
            )
            assert answer.status_code == status


@pytest.mark.parametrize(("allowed", "status"), [([], 200), (["Seg.example, 10.0.0.5"], 421)])
def test_elsewhere_naming_a_host_turns_it_on(empty_template, allowed, status):
    settings = Settings(registry=str(empty_template), admin_token="token", allowed_hosts=allowed)
    http = TestClient(create_app(Replica(settings)))
    names = ("other.example", "seg.example")
    assert [http.get(f"http://{name}/healthz").status_code for name in names] == [status, 200]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_every_ipv6_address_means_ipv4_too(address):
    need(socket.has_dualstack_ipv6(), "IPv6")
    with listen("::", 0) as listener:
        port = listener.getsockname()[1]
        with socket.create_connection((address, port), timeout=5) as client:
            assert client.getpeername()[:2] == (address, port)


def test_what_is_no_name_is_refused_at_the_start(empty_template):
    done = run(
        "serve", "--registry", empty_template, env={"EVERSEG_ALLOWED_HOST": "https://a.example"}
    )
    assert (done.returncode, "https://a.example" in done.stderr) == (2, True)


def test_elsewhere_a_foreign_page_is_still_refused(empty_template):
    http = TestClient(
        create_app(Replica(Settings(registry=str(empty_template), admin_token="token")))
    )

    def status(origin, site):
        headers = {"Origin": origin, "Sec-Fetch-Site": site}
        return http.get("http://seg.example/v1/classes", headers=headers).status_code

    assert status("http://page.example", "cross-site") == status("null", "") == 403
    assert status("http://seg.example", "") == status("https://proxy.example", "same-origin") == 200
