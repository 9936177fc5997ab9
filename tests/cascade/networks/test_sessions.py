"""What stands between the graphs and a GPU, with CPU sessions in its place."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from everseg_cascade.networks import sessions
from everseg_cascade.networks.hardware import available_cpus
from everseg_cascade.networks.unet import GRAPH, WEIGHTS
from everseg_registry.registry import Registry

INPUTS = {name: np.full(shape, 0.01, np.float32) for name, shape in WEIGHTS.items()}
INPUTS |= {"pixels": np.ones((1, 32, 32, 3), "u1"), "tokens": np.ones((1, 48, 2, 2), "f4")}


def test_a_gpu_without_kernels_leaves_a_graph_to_the_cpu(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(sessions, "open_cuda", lambda _: SimpleNamespace(run=fail))
    graph, expected = sessions.CudaGraph(GRAPH, 1), sessions.CpuGraph(GRAPH, 1).run(None, INPUTS)
    assert all(np.array_equal(graph.run(None, INPUTS)[0], expected[0]) for _ in range(2))
    assert caplog.text.count("no kernel image") == 1


def test_passes_on_a_gpu_take_turns(monkeypatch):
    running = []

    def run(*_):
        running.append(1)
        time.sleep(0.01)
        return [len(running), running.pop()]

    monkeypatch.setattr(sessions, "open_cuda", lambda _: SimpleNamespace(run=run))
    graph = sessions.CudaGraph(GRAPH, 1)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: graph.run(None, {})[0], range(12))) == {1}


def test_the_graph_for_gpus_needs_no_plan_of_cudnns(empty_template):
    registry = Registry.open(empty_template)
    model = onnx.load_from_string(
        registry.backbone(registry.release()).path("graph-fp16").read_bytes()
    )
    assert "Conv" not in {node.op_type for node in model.graph.node}


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_bounds_the_threads(files, count, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path) == count
