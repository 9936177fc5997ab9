"""Requests that would cost far more than they are worth."""

import gzip
import json
import re
import select
import socket
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import copy_registry
from tests.support import CAT, eventually
from tests.support.classes import starter_path
from tests.support.jobs import reaches, submit, zipped
from tests.support.processes import Server


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60)


def memory(server):
    """The most that it has ever held, in MiB."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10


def png_header(width, height):
    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + head
        + chunk(b"IDAT", zlib.compress(b"\0" * 99))
        + chunk(b"IEND", b"")
    )


@pytest.fixture(scope="module")
def server(empty_template, tmp_path_factory):
    registry = copy_registry(empty_template, tmp_path_factory.mktemp("limits") / "registry")
    with Server(registry, "--upload-memory-mb", 8, "--job-memory-mb", 20) as running:
        yield running


def test_headers_are_bounded_in_size_and_time(server):
    with connect(server) as silent, connect(server) as blank:
        silent.sendall(b"GET /healthz HTTP/1.1\r\nHost: a")
        blank.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert blank.recv(9999).startswith(b"HTTP/1.1 200")
        blank.sendall(b"\r\n")
        starts = [
            b"GET / HTTP/1.1\r\nA: ",
            b"POST /v1/tags HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: ",
        ]
        for start in starts:
            with connect(server) as endless, pytest.raises(ConnectionError):
                endless.sendall(start)
                for _ in range(1000):
                    endless.sendall(b"a" * 2**16)
        assert server.http.get("/healthz", headers={"a": "b" * 70_000}).status_code == 431
        assert server.http.get("/healthz", headers={"a": "b" * 60_000}).is_success
        for stalled in (silent, blank):
            assert b"HTTP/1.1 408" in stalled.makefile("rb").read()


def test_slow_uploads_lose_their_room(server):
    size = 4 * 2**20
    with ExitStack() as stack:
        slow = [stack.enter_context(connect(server)) for _ in range(2)]
        for one in slow:
            one.sendall(
                b"POST /v1/tags HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size + bytes(size - 999)
            )
        eventually(lambda: "everseg_upload_bytes 8.3" in server.http.get("/metrics").text)

        def is_answered():
            for one in slow:
                one.sendall(b"x")
            return server.http.post("/v1/tags", content=CAT.read_bytes()).is_success

        eventually(is_answered)
        [turned_out], _, _ = select.select(slow, [], [], 60)
        assert b"HTTP/1.1 400" in turned_out.recv(9999)


def test_small_requests_for_much_memory_are_refused_cheaply(server):
    before, many = memory(server), b",".join([b'{"name":"ids"}'] * 1_000_000)
    body = gzip.compress(b'{"inputs":[],"outputs":[%s]}' % many)
    answer = server.http.post(
        "/v2/models/everseg/infer", content=body, headers={"Content-Encoding": "gzip"}
    )
    assert answer.status_code == 422
    lists = b'{"release":[%s]}' % b",".join([b"[]"] * 1_000_000)
    for path in ("/hf/image-segmentation", "/label-studio/predict", "/v1/admin/rollback"):
        assert server.admin.post(path, content=lists).status_code == 422, path
    for size in ((1, 119_000_000), (20_000_000, 1)):
        assert server.http.post("/v1/segment", content=png_header(*size)).status_code == 413
    assert memory(server) - before < 150


@settings(max_examples=150)
@given(st.data())
def test_damaged_bodies_never_give_a_500(server, data):
    tensor = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [1],
        "parameters": {"binary_data_size": 8},
    }
    header = json.dumps({"inputs": [tensor]}).encode()
    path, body, headers = data.draw(
        st.sampled_from(
            [
                (
                    "/v2/models/everseg/infer",
                    header + b"\4\0\0\0GIF8",
                    {"Inference-Header-Content-Length": str(len(header))},
                ),
                ("/v1/admin/classes", starter_path("cat").read_bytes(), {}),
            ]
        )
    )
    at, noise = (
        data.draw(st.integers(0, min(len(body), 1500))),
        data.draw(st.binary(min_size=1, max_size=6)),
    )
    damaged = body[:at] + noise + body[at + len(noise) :]
    assert server.admin.post(path, content=damaged, headers=headers).status_code < 500


def test_a_job_past_its_memory_fails_by_name_and_is_counted(server, shapes):
    job = reaches(server.admin, submit(server.admin, zipped(shapes)))
    assert (job["code"], job["attempts"]) == ("job_too_large", 1) and "20 MiB" in job["error"]
    eventually(
        lambda: 'everseg_jobs_ended_total{state="failed"} 1' in server.http.get("/metrics").text
    )
