"""How many workers start, what each one gets, and how their metrics add up."""

from types import SimpleNamespace

import pynvml
import pytest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_service.admission.uploads import Allowance, UploadMemory
from everseg_service.monitoring.summed_metrics import SummedMetrics
from everseg_service.settings import Settings
from everseg_service.workers.count import (
    TRAINING_GPU_BYTES,
    WORKER_GPU_BYTES,
    worker_count,
    workers_for_cores,
)
from tests.support import code_of

MIB = 2**20
BY_CORES = workers_for_cores(16)


@pytest.fixture
def three_gpus(monkeypatch):
    """NVML on a machine whose GPUs have room for a hundred workers, for three, and for none."""
    room = {"GPU-aaaa": 100, "GPU-bbbb": 3.5, "GPU-cccc": -1}

    def by_index(index):
        if index >= len(room):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return list(room)[index]

    def memory(gpu):
        return SimpleNamespace(free=TRAINING_GPU_BYTES + room[gpu] * WORKER_GPU_BYTES)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(room),
        "nvmlDeviceGetHandleByIndex": by_index,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetUUID": str,
        "nvmlDeviceGetMemoryInfo": memory,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("visible", "count"),
    [(None, BY_CORES), ("1,0", 3), ("GPU-bb", 3), ("2", 1), ("7", 1), ("", 1), ("-1", 1)],
)
def test_the_cores_and_the_first_visible_gpu_set_the_count(three_gpus, monkeypatch, visible, count):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert worker_count(None, Hardware(threads=16)) == count


def test_a_cpu_gets_one_worker_unless_more_are_asked_for(three_gpus):
    assert worker_count(None, Hardware(Device.CPU, threads=16)) == 1
    assert worker_count(None, Hardware(precision=Precision.INT8, threads=16)) == 1
    assert worker_count(5, Hardware(Device.CPU, threads=2)) == 5


def test_threads_and_memory_are_shared_out():
    whole = Settings(
        registry="",
        admin_token="",
        hardware=Hardware(threads=16),
        head_cache_mb=80,
        upload_memory_mb=40,
    )
    share = whole.shared_among(4)
    assert (share.hardware.threads, share.head_cache_bytes, share.upload_memory_bytes) == (
        4,
        20 * 2**20,
        10 * 2**20,
    )
    assert whole.shared_among(20).hardware.threads == 1


def test_a_worker_holds_one_large_body_beyond_its_share_and_no_second():
    memory = UploadMemory(16 * MIB)
    memory.allows_one_extra = True
    large, second, small = (Allowance(memory, 60) for _ in range(3))
    large.grow_to(64 * MIB)
    small.grow_to(MIB)
    assert code_of(lambda: second.grow_to(64 * MIB)) == "overloaded"
    large.release()
    second.grow_to(64 * MIB)
    assert memory.used == 65 * MIB


def test_a_count_outlives_its_worker_but_not_its_class():
    def scrape(queued, rewinds, **present):
        family = CounterMetricFamily("everseg_class_present", "", labels=["class"])
        for name, count in present.items():
            family.add_metric([name], count)
        rewound = CounterMetricFamily("everseg_registry_rewinds", "", rewinds)
        return [GaugeMetricFamily("everseg_queue_depth", "", queued), rewound, family]

    def add(**scrapes):
        return [sample.value for family in summed.add(scrapes) for sample in family.samples]

    summed = SummedMetrics()
    assert add(a=scrape(1, 1, cat=2, dog=1), b=scrape(2, 1, cat=3, dog=1)) == [3, 1, 5, 2]
    assert add(a=scrape(0, 1, cat=3, dog=1), b=None) == [2, 1, 6, 2]
    assert add(c=scrape(4, 0, cat=1)) == [4, 1, 7]
