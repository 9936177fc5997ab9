"""Tiles on a real server. They wait at a gate, so nothing is timed."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from everseg_cascade import tiling
from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_registry.registry import Addition, Registry
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.conftest import copy_registry
from tests.support import eventually
from tests.support.discs import field, photo_of
from tests.support.processes import Server

IMAGE = photo_of(field(100, 12)[0]).data


@pytest.fixture(scope="module")
def http(discs):
    settings = Settings(
        registry=str(discs.registry), admin_token="token", hardware=Hardware(threads=2), max_queue=4
    )
    with TestClient(create_app(Replica(settings))) as client:
        yield client


@pytest.mark.parametrize("route", ["segment", "instances", "tags"])
def test_past_the_limit_is_a_413_before_any_tile_is_run(http, route, monkeypatch):
    monkeypatch.setattr(tiling, "crop_window", None)
    answer = http.post(f"/v1/{route}?scale=0.02", content=IMAGE)
    assert (answer.status_code, answer.json()["code"]) == (413, "too_many_tiles")
    assert all(word in answer.text for word in ("limit is 1,000", "predict", "--max-tiles"))


@pytest.mark.parametrize("scale", ["0", "-2", "nan", "inf"])
def test_a_bad_scale_is_a_422(http, scale):
    assert http.post(f"/v1/segment?scale={scale}", content=IMAGE).status_code == 422


def test_large_requests_leave_a_thread_to_small_ones(http, monkeypatch):
    gate, started, maps = threading.Event(), [], tiling._Tiler.maps

    def gated(tiler, head, tokens, scale):
        if scale < 1:
            started.append(scale)
            gate.wait(120)
        return maps(replace(tiler, grid=(4, 4)), head, tokens, scale)

    monkeypatch.setattr(tiling._Tiler, "maps", gated)
    with ThreadPoolExecutor(4) as pool:
        large = [pool.submit(http.post, "/v1/tags?scale=0.05", content=IMAGE) for _ in range(4)]
        eventually(lambda: started and any(one.done() for one in large))
        assert http.post("/v1/tags", content=IMAGE).is_success
        assert len(started) == 1
        gate.set()
        assert sorted(one.result().status_code for one in large) == [200, 200, 200, 503]


def test_a_request_that_waits_in_a_lane_is_not_started_again(http, monkeypatch):
    passes, run = [], Engine.features_of
    monkeypatch.setattr(Engine, "features_of", lambda *given: passes.append(1) or run(*given))
    monkeypatch.setattr("everseg_service.replica.SLOW_PASSES", 0)
    assert http.post("/v1/tags", content=IMAGE).json()["tags"][0]["label"] == "disc"
    assert len(passes) == 1


def test_tiles_stop_for_a_client_that_has_gone_and_for_a_server_that_stops(
    discs, variant, tmp_path
):
    """Run to their end, these tiles would take minutes."""
    registry = copy_registry(discs.registry, tmp_path / "registry")
    Registry.open(registry).register([Addition(variant(tokens=0))], replace=True)
    path = "/v1/tags?scale=0.031"

    def is_running():
        return "everseg_inference_running 1.0" in server.http.get("/metrics").text

    with Server(registry, "--deadline", 1, "--threads", 1, "--max-tiles", 16_000) as server:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(IMAGE)}\r\n\r\n"
        with closing(socket.create_connection(("127.0.0.1", server.http.base_url.port))) as client:
            client.sendall(head.encode() + IMAGE)
            eventually(is_running)
        eventually(lambda: "client_gone" in server.log and not is_running(), 30)
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(server.http.post, path, content=IMAGE)
            eventually(is_running)
            server.process.terminate()
        assert (answer.result().status_code, answer.result().json()["code"]) == (503, "stopping")
        assert server.process.wait(30) == 0
