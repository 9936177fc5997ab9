"""The GPU's path on torch's CPU: batched and padded as there, but with no graph to capture."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.torch_runtime.accelerator import CapturedFunction, open_accelerator
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from tests.support import ROOT, eventually

OPEN = Engine.open


def on_device(backbone, hardware=None):
    engine = OPEN(backbone, Hardware(Device.CPU, Precision.FP32, RuntimeKind.TORCH, threads=1))
    return replace(engine, on_device=True)


def on_host(backbone):
    return OPEN(backbone, Hardware(Device.CPU, Precision.FP32))


def load(folder, open_engine, release=None):
    registry = Registry.open(folder)
    return Loader(registry, open_engine).load(registry.release(release))


@contextmanager
def held_until(count):
    """The device is kept busy until so many items wait for it."""
    accelerator, busy = open_accelerator(Device.CPU), threading.Event()

    def hold(_):
        busy.set()
        return [eventually(lambda: len(accelerator._waiting) == count)]

    held = accelerator.submit(hold, None, 1)
    assert busy.wait(60)
    yield
    held.result()


def at_once(ask, items):
    with held_until(len(items)), ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(ask, items))


@pytest.fixture
def batches(monkeypatch):
    """The number of items in each call of a captured function."""
    sizes, call = [], CapturedFunction.__call__

    def counted(function, items, *shared):
        sizes.append(len(items))
        return call(function, items, *shared)

    monkeypatch.setattr(CapturedFunction, "__call__", counted)
    return sizes


@pytest.fixture
def tiny(tmp_path):
    """A registry with a small backbone, and with ridge, conv, ASPP and pixel heads."""
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "format-3.zip", tmp_path)
    return tmp_path / "registry"
