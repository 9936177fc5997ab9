"""The queue and the memory bounds, on a real socket. Work waits at a gate, so nothing is timed."""

import asyncio
import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import Request
from PIL import Image

from everseg_cascade.networks.hardware import Hardware
from everseg_core.errors import UnavailableError
from everseg_service.admission.bodies import read_upload
from everseg_service.admission.scheduler import Scheduler
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.support import CAT, eventually

MIB = 2**20
IMAGE = CAT.read_bytes()


@pytest.fixture(scope="module")
def running(empty_template):
    settings = Settings(
        registry=str(empty_template),
        admin_token="token",
        hardware=Hardware(threads=2),
        max_image_mb=8,
        upload_memory_mb=16,
        max_queue=6,
        deadline=600,
    )
    replica, gate, started = Replica(settings), threading.Event(), []
    app = create_app(replica)

    @app.post("/test/gated")
    async def gated(request: Request) -> None:
        def work(_, inference):
            started.append(inference.size)
            assert inference.size == (1, 1) or gate.wait(120)

        await replica.infer(request, partial(read_upload, request, "image", 8 * MIB), work)

    @app.post("/test/broken")
    async def broken() -> None:
        raise RuntimeError("a private detail")

    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    address = listener.getsockname()
    with httpx.Client(base_url=f"http://127.0.0.1:{address[1]}", timeout=120) as http:
        yield SimpleNamespace(
            http=http, address=address, replica=replica, gate=gate, started=started
        )
    server.should_exit = True
    thread.join()


@pytest.fixture
def site(running):
    running.gate.clear()
    running.started.clear()
    with ThreadPoolExecutor(32) as pool:
        running.post = lambda body: pool.submit(running.http.post, "/test/gated", content=body)
        yield running
        running.gate.set()
    eventually(lambda: running.replica.scheduler.admitted == running.replica.uploads.used == 0)


def send(site, body, length=None):
    connection = socket.create_connection(site.address, timeout=120)
    length = length or len(body)
    head = f"POST /test/gated HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def png(width, height):
    buffer = io.BytesIO()
    Image.new("1", (width, height)).save(buffer, "PNG")
    return buffer.getvalue()


def test_a_full_queue_refuses_before_the_body_and_the_probes_still_answer(site):
    queue = site.replica.scheduler
    waiting = [site.post(IMAGE) for _ in range(queue.capacity)]
    eventually(lambda: queue.admitted == queue.capacity and len(site.started) == queue.capacity - 6)
    refused = site.http.post("/v1/segment", content=IMAGE)
    assert (refused.status_code, refused.json()["code"]) == (503, "overloaded")
    assert refused.headers["Retry-After"] == "1"
    with closing(send(site, b"", length=1000)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 503"
    assert site.http.get("/healthz").is_success
    assert "everseg_queue_depth 6.0" in site.http.get("/metrics").text
    site.gate.set()
    assert {answer.result().status_code for answer in waiting} == {200}


def test_work_is_dropped_for_a_client_that_has_gone(site):
    queue = site.replica.scheduler
    threads = queue.capacity - 6
    running = [site.post(IMAGE) for _ in range(threads)]
    eventually(lambda: len(site.started) == threads)
    with closing(send(site, IMAGE)):
        eventually(lambda: queue.admitted == threads + 1)
    eventually(lambda: queue.admitted == threads)
    site.gate.set()
    assert all(answer.result().is_success for answer in [*running, site.post(IMAGE)])
    assert len(site.started) == threads + 1


def test_stalled_uploads_hold_no_place(site):
    with ExitStack() as connections:
        count = 3 * site.replica.scheduler.capacity
        for _ in range(count):
            connections.enter_context(closing(send(site, b"x", length=MIB)))
        eventually(lambda: site.replica.uploads.used == count)
        assert site.post(png(1, 1)).result().is_success


def test_large_bodies_share_a_budget_that_leaves_room_for_small_ones(site):
    with closing(send(site, bytes(7 * MIB), length=8 * MIB)):
        eventually(lambda: site.replica.uploads.used == 7 * MIB)
        assert site.post(bytes(8 * MIB)).result().json()["code"] == "overloaded"
        undeclared = site.post(bytes(MIB) for _ in range(8))
        assert undeclared.result().json()["code"] == "overloaded"
        assert site.post(png(1, 1)).result().is_success
    eventually(lambda: site.replica.uploads.used == 0)
    assert site.post(bytes(8 * MIB)).result().status_code == 415


def test_very_large_photos_go_one_at_a_time_and_small_ones_pass_them(site):
    large = png(10_000, 10_000)
    answers = [site.post(large) for _ in range(6)]
    eventually(lambda: sum(answer.done() for answer in answers) == 2 and site.started)
    assert site.post(png(1, 1)).result().is_success
    assert site.started == [(10_000, 10_000), (1, 1)]
    site.gate.set()
    assert sorted(answer.result().status_code for answer in answers) == [200] * 4 + [503] * 2


def test_a_bug_is_a_500_with_an_id_that_finds_it_in_the_log(site, caplog):
    answer = site.http.post("/test/broken")
    assert (answer.status_code, answer.json()["code"]) == (500, "internal")
    assert "private" not in answer.text
    [record] = [record for record in caplog.records if record.exc_info]
    assert record.request_id == answer.headers["X-Request-ID"]


def test_a_request_past_its_deadline_is_refused_and_running_work_is_not():
    async def scenario():
        scheduler, gate, ran = Scheduler(1, 1, deadline_seconds=0.2), threading.Event(), []

        async def ask(work):
            async with scheduler.place(asyncio.Event().wait) as place:
                return await scheduler.run(place, work)

        first = asyncio.create_task(ask(lambda: gate.wait(120)))
        await asyncio.sleep(0)
        with pytest.raises(UnavailableError) as refusal:
            await ask(lambda: ran.append("late"))
        gate.set()
        assert (refusal.value.code, await first, ran) == ("deadline", True, [])
        assert await ask(lambda: "the thread is free again")

    asyncio.run(scenario())
