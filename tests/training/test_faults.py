"""Training when the machine lets it down."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_cascade.networks.runtimes import check_on_device, has_nvidia_driver
from everseg_core.errors import ParameterError
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Registry
from everseg_training.jobs.limits import JobLimits
from everseg_training.jobs.worker import Worker, WorkerSettings
from tests.support import eventually, need
from tests.support.jobs import zipped
from tests.support.processes import EVERSEG, run


def run_one(registry, dataset, limits=JobLimits()):  # noqa: B008
    queue = JobQueue(registry)
    job = queue.submit([("dataset", io.BytesIO(dataset))], LearnOptions())
    with Worker(registry, WorkerSettings(limits=limits)).running():
        return eventually(lambda: (now := queue.get(job.id)).finished and now)


def test_a_job_past_its_time_fails_by_name(empty_registry, shapes):
    job = run_one(Registry.open(empty_registry), zipped(shapes), JobLimits(seconds=0.1))
    assert (job.code, job.attempts) == ("job_too_long", 1)


def test_on_a_full_disk_a_job_fails_or_is_cancelled_and_frees_its_upload(
    empty_registry, monkeypatch
):
    registry, link = Registry.open(empty_registry), os.link

    def link_unless_full(draft, target):
        """The upload and its first record take the last of the room."""
        if (
            Path(target).name >= "00000002"
            and "jobs" in Path(target).parts
            and registry.store.keys("uploads")
        ):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        link(draft, target)

    monkeypatch.setattr(os, "link", link_unless_full)
    assert run_one(registry, b"zip").code == "disk_full"
    queue = JobQueue(registry)
    job = queue.submit([("dataset", io.BytesIO(b"zip"))], LearnOptions())
    assert queue.cancel(job.id).state == "cancelled" and queue.unfinished() == []


@pytest.mark.parametrize("harm", ["database", "values", "deleted"])
def test_a_damaged_feature_cache_is_rebuilt(harm, tmp_path, monkeypatch):
    monkeypatch.setenv("EVERSEG_CACHE", str(tmp_path))
    arrays, cache = {"a": np.arange(50_000)}, FeatureCache()
    cache.put("key", arrays, None)
    for path in tmp_path.rglob({"database": "cache.db*", "values": "*.val"}.get(harm, "none")):
        path.write_bytes(
            path.read_bytes()[:-9] + bytes([7] * 9) if harm == "values" else b"rot" * 999
        )
    if harm == "deleted":
        shutil.rmtree(tmp_path / "features")
    cache = cache if harm == "deleted" else FeatureCache()
    assert cache.get("key") is None
    cache.put("key", arrays, None)
    assert np.array_equal(cache.get("key")["a"], arrays["a"])


def test_sigterm_leaves_no_unpacked_zip(empty_registry, shapes, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "d.zip").write_bytes(zipped(shapes))
    command = [*EVERSEG, "learn", tmp_path / "d.zip", "--registry", empty_registry]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as learning:
        eventually(lambda: any(scratch.rglob("*.jpg")))
        learning.terminate()
    assert learning.returncode == 143 and not any(scratch.rglob("*.jpg"))


def test_a_worker_without_its_gpu_does_not_start(empty_registry):
    need(not has_nvidia_driver(), "a machine with no GPU")
    assert (
        "cannot use CUDA" in run("worker", "--registry", empty_registry, "--device", "cuda").stderr
    )


def test_a_device_whose_features_are_off_is_refused(engine, empty_template):
    registry = Registry.open(empty_template)
    files = registry.backbone(registry.release())
    check_on_device(OnnxCpuRuntime(files.path("graph-fp16"), Precision.FP16), files)
    with pytest.raises(ParameterError, match="is off by"):
        check_on_device(engine.merged, files)


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))} | {
        "HOME": str(tmp_path)
    }
    for module in ("everseg_training.networks.quantise", "everseg_cascade.networks.sessions"):
        subprocess.run([sys.executable, "-c", f"import {module}"], env=env, check=True)
    assert list(tmp_path.iterdir()) == []
