"""`serve --workers`, as real processes. The tests share one server, until SIGTERM stops it."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import copy_registry
from tests.service.test_jobs import is_gone
from tests.support import CAT, eventually
from tests.support.classes import unrelated
from tests.support.jobs import reaches, submit, zipped
from tests.support.processes import Server, run

WORKERS = 3
MIB = 2**20
TAGGED = (
    'everseg_requests_total{"code": "", "method": "POST", "route": "/v1/tags", "status": "200"}'
)


@pytest.fixture(scope="module")
def server(starter_template, tmp_path_factory):
    """It never polls, so a worker moves only when it is told. Its token is a random one."""
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("workers") / "registry")
    options = ["--poll", 3600, "--upload-memory-mb", 6, "--max-image-mb", 8]
    temporary = tmp_path_factory.mktemp("temporary")
    env = {"EVERSEG_WORKERS": str(WORKERS), "TMPDIR": str(temporary)}
    with Server(registry, *options, env=env, token=None) as running:
        [token] = [line.split()[-1] for line in running.log.splitlines() if "Admin token" in line]
        running.admin.headers["Authorization"] = f"Bearer {token}"
        running.temporary = temporary
        yield running


def workers_of(server):
    children = psutil.Process(server.process.pid).children()
    return [c for c in children if not is_gone(c) and "--multiprocessing-fork" in c.cmdline()]


def connect(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.http.base_url.port, timeout=120)
    connection.connect()
    return closing(connection)


def ask(connection, method, path, body=None, headers=None):
    connection.request(method, path, body, headers or {})
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read())


def ask_anew(server, *request):
    with connect(server) as connection:
        return ask(connection, *request)


def releases_seen(server, connections=100):
    return {ask_anew(server, "GET", "/readyz")[1]["release"] for _ in range(connections)}


def held_by(worker, connections):
    ports = {held.raddr.port for held in worker.net_connections() if held.raddr}
    return [one for one in connections if one.sock.getsockname()[1] in ports]


def scrape(server):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics", timeout=120).text)
    return {
        s.name + (json.dumps(s.labels, sort_keys=True) if s.labels else ""): s.value
        for family in families
        for s in family.samples
    }


def test_a_burst_of_connections_is_spread_evenly(server):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(200)]
        assert {ask(one, "GET", "/readyz")[0] for one in connections} == {200}
        held = sorted(len(held_by(worker, connections)) for worker in workers_of(server))
    assert held == [66, 67, 67]


def test_the_supervisor_says_how_many_workers_serve_and_loads_no_torch(server):
    [start] = [json.loads(line) for line in server.log.splitlines() if "precision" in line]
    assert start["workers"] == WORKERS
    assert not any("torch" in one.path for one in psutil.Process(server.process.pid).memory_maps())


def test_metrics_are_summed_but_for_those_that_describe_the_release(server):
    before = scrape(server)
    for _ in range(2 * WORKERS):
        assert ask_anew(server, "POST", "/v1/tags", CAT.read_bytes())[0] == 200
    eventually(lambda: scrape(server).get(TAGGED) == before.get(TAGGED, 0) + 2 * WORKERS)
    cats = 'everseg_class_present_total{"class": "cat"}'
    timed = 'everseg_request_seconds_bucket{"le": "+Inf", "route": "/v1/tags"}'
    for metrics in [scrape(server) for _ in range(WORKERS)]:
        assert metrics[cats] == metrics[timed] == metrics[TAGGED]
        assert metrics["everseg_live_release"] == server.http.get("/readyz").json()["release"]
        assert metrics["everseg_classes"] == len(server.http.get("/v1/classes").json()["classes"])
        assert (metrics["everseg_registry_up"], metrics["everseg_workers"]) == (1, WORKERS)
        assert [value for name, value in metrics.items() if "everseg_info" in name] == [1]


def test_a_hundred_new_connections_see_a_change_and_all_take_the_token(server):
    release = server.admin.post("/v1/admin/classes", content=unrelated("new", 1)).json()["release"]
    assert releases_seen(server) == {release}
    jobs = ("GET", "/v1/admin/jobs", None, {"Authorization": server.admin.headers["Authorization"]})
    assert {ask_anew(server, *jobs)[0] for _ in range(WORKERS)} == {200}


def test_a_worker_takes_the_largest_image_though_its_share_of_memory_is_less(server):
    image = CAT.read_bytes()
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(2 * WORKERS)]
        assert {ask(one, "GET", "/readyz")[0] for one in connections} == {200}
        small, largest = held_by(workers_of(server)[0], connections)
        small.request("POST", "/v1/tags", image[:100], {"Content-Length": str(len(image))})
        eventually(lambda: scrape(server)["everseg_upload_bytes"] == 100)
        assert ask(largest, "POST", "/v1/tags", image.ljust(8 * MIB, b"\0"))[0] == 200
        small.send(image[100:])
        assert small.getresponse().status == 200


def test_one_process_runs_the_jobs_and_all_serve_a_job_that_is_done(server, shapes):
    job = reaches(server.admin, submit(server.admin, zipped(shapes), classes="ball", max_images=2))
    assert (job["state"], job["attempts"]) == ("done", 1), job
    assert releases_seen(server, WORKERS) == {job["release"]}
    assert server.log.count("taking training jobs") == 1
    assert eventually(lambda: scrape(server)['everseg_jobs_ended_total{"state": "done"}']) == 1


def test_a_change_waits_for_a_frozen_worker_until_it_dies_and_a_scrape_does_not(server):
    frozen = workers_of(server)[0]
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        connections = [stack.enter_context(connect(server)) for _ in range(WORKERS)]
        [release] = {ask(one, "GET", "/readyz")[1]["release"] for one in connections}
        one, other = set(connections).difference(held_by(frozen, connections))
        frozen.suspend()
        eventually(lambda: frozen.status() == psutil.STATUS_STOPPED)
        try:
            token = {"Authorization": server.admin.headers["Authorization"]}
            change = pool.submit(ask, one, "POST", "/v1/admin/classes", unrelated("late", 2), token)
            eventually(lambda: ask(other, "GET", "/readyz")[1]["release"] == release + 1)
            other.request("GET", "/metrics")
            assert f"everseg_live_release {release}.0" in other.getresponse().read().decode()
            assert not change.done()
        finally:
            frozen.kill()
        assert change.result()[0] == 201
    eventually(lambda: scrape(server)["everseg_workers_replaced_total"] == 1)
    # Now a change while the replacement starts.
    release = server.admin.post("/v1/admin/rollback", json={"release": 1}).json()["release"]
    eventually(lambda: scrape(server)["everseg_workers"] == WORKERS, 300)
    assert releases_seen(server, WORKERS) == {release}


def test_a_worker_killed_under_load_is_replaced_and_no_counter_goes_back(server):
    stop, statuses, clients = threading.Event(), [], 4

    def load():
        while not stop.is_set():
            try:
                statuses.append(ask_anew(server, "POST", "/v1/tags", CAT.read_bytes())[0])
            except (OSError, http.client.HTTPException):
                statuses.append(None)
            stop.wait(0.5)

    victim = workers_of(server)[0]
    with ThreadPoolExecutor(clients) as pool:
        loads = [pool.submit(load) for _ in range(clients)]
        try:
            eventually(lambda: len(statuses) > 2 * WORKERS)
            before = scrape(server)
            victim.kill()
            eventually(lambda: f'"pid": {victim.pid}}}' in server.log)
            eventually(lambda: scrape(server)["everseg_workers"] == WORKERS, 300)
        finally:
            stop.set()
    assert [one.result() for one in loads] == [None] * clients
    assert set(statuses) <= {200, None} and statuses.count(None) <= clients
    after = scrape(server)
    counters = [name for name in before if name.split("{")[0].endswith(("_total", "_bucket"))]
    assert TAGGED in counters and [name for name in counters if after[name] < before[name]] == []
    assert len(workers_of(server)) == WORKERS and victim not in workers_of(server)


def test_sigterm_answers_accepted_requests_and_leaves_nothing_behind(server):
    family, image = psutil.Process(server.process.pid).children(), CAT.read_bytes()

    def refuses():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", server.http.base_url.port)) != 0

    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(WORKERS)]
        for one in connections:
            one.request("POST", "/v1/tags", image[:100], {"Content-Length": str(len(image))})
        eventually(lambda: scrape(server)["everseg_upload_bytes"] == 100 * WORKERS)
        server.process.terminate()
        eventually(refuses)
        for one in connections:
            one.send(image[100:])
            assert json.load(one.getresponse())["tags"][0]["label"] == "cat"
    assert server.process.wait(60) == 0
    eventually(lambda: all(map(is_gone, family)))
    assert not list(server.temporary.iterdir())
    assert "Traceback" not in server.log


def test_a_signal_to_every_process_resets_no_new_connection(empty_registry):
    with Server(empty_registry, "--workers", 2, "--no-worker") as server:
        for worker in workers_of(server):
            worker.terminate()
        server.process.terminate()
        resets = 0
        with suppress(ConnectionRefusedError):
            while True:
                try:
                    with connect(server) as one:
                        one.request("GET", "/healthz")
                        one.getresponse()
                except ConnectionResetError:
                    resets += 1
                time.sleep(0.005)
        assert resets <= 1  # One may be waiting to be accepted as the port closes.
        assert server.process.wait(60) == 0


def test_no_worker_outlives_a_killed_supervisor(empty_registry):
    with Server(empty_registry, "--workers", 2, "--no-worker") as server:
        family = psutil.Process(server.process.pid).children()
        assert len(workers_of(server)) == 2 and "taking training jobs" not in server.log
        server.process.kill()
        eventually(lambda: all(map(is_gone, family)))


def test_the_server_ends_when_no_worker_is_left_and_none_can_start(empty_registry):
    with Server(empty_registry, "--workers", 2, "--no-worker") as server:
        first, second = workers_of(server)
        empty_registry.rename(empty_registry.with_name("away"))
        first.kill()
        eventually(lambda: server.log.count("replacing a worker") == 2, 300)
        assert ask_anew(server, "GET", "/readyz")[0] == 200
        second.kill()
        assert server.process.wait(300) == 2
        assert server.log.splitlines()[-1].startswith("everseg: ")


@pytest.mark.parametrize("fault", ["registry", "cuda", "port"])
def test_a_fault_at_the_start_ends_the_command_as_it_ends_one_process(empty_registry, fault):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = {
            "registry": ["--registry", empty_registry / "missing"],
            "cuda": ["--device", "cuda", "--runtime", "onnx"],
            "port": ["--port", taken.getsockname()[1]],
        }[fault]
        command = ["serve", "--registry", empty_registry, "--port", 0, *options]
        env = {"CUDA_VISIBLE_DEVICES": ""}
        one, two = (run(*command, "--workers", count, env=env) for count in (1, 2))
    assert one.returncode == two.returncode == 2
    assert one.stderr.splitlines()[-1] == two.stderr.splitlines()[-1]
    assert two.stderr.count("everseg: ") == 1 and "Traceback" not in two.stderr
