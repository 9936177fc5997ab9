"""Tiles on a real server. They wait at a gate, so nothing is timed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from everseg_cascade import tiling
from everseg_cascade.networks.hardware import Hardware
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.support import eventually
from tests.support.discs import field, photo_of

IMAGE = photo_of(field(100, 12)[0]).data


@pytest.fixture(scope="module")
def http(discs):
    settings = Settings(str(discs.registry), "token", Hardware(threads=2), max_queue=4)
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
