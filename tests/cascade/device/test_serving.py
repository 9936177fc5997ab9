"""What crosses to and from the device, what is captured, and what happens when that fails."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from pytest import approx
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from everseg.bulk.segmenter import BulkSettings, BulkTask, Segmenter
from everseg.bulk.sources import list_sources
from everseg_cascade.device import runner
from everseg_cascade.device.runner import DeviceRunner
from everseg_cascade.device.tables import slot_tables
from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner import Prompt, ask
from everseg_cascade.networks.torch_runtime.accelerator import Accelerator
from everseg_cascade.networks.torch_runtime.refiner import TorchRefiner
from everseg_cascade.ops import map_arrays
from everseg_cascade.patch_stage import SlotTables
from everseg_cascade.routers import RouterBank
from everseg_core.media.photo import Photo
from everseg_core.options import InstanceOptions, SegmentOptions
from everseg_registry.registry import Registry
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.cascade.device.conftest import held_until, load, on_device, on_host
from tests.support import CAT, eventually
from tests.support.discs import photo_of
from tests.support.shapes import scene

PICTURE = photo_of(scene(11)[0])


@pytest.fixture(scope="module")
def starters(starter_template):
    return load(starter_template, on_device)


@pytest.fixture
def serve(monkeypatch):
    """The server's own use of threads is for a process of its own."""
    monkeypatch.setattr(Replica, "_open_engine", lambda _, backbone: on_device(backbone))
    monkeypatch.setattr(runner, "BATCHES", (1, 4))
    return lambda folder: TestClient(
        create_app(Replica(Settings(registry=str(folder), admin_token="token")))
    )


@pytest.fixture
def traffic(monkeypatch):
    """The accelerator's copies and waits. A copy back is given by its shape."""
    seen = {"upload": 0, "wait": 0, "back": []}

    def counting(name):
        method = getattr(Accelerator, name)

        def counted(*arguments):
            seen[name] += 1
            return method(*arguments)

        monkeypatch.setattr(Accelerator, name, counted)

    def numpy(tensor, real=torch.Tensor.numpy):
        if threading.current_thread().name.startswith("device"):
            seen["back"].append(tuple(tensor.shape))
        return real(tensor)

    counting("upload"), counting("wait")
    monkeypatch.setattr(torch.Tensor, "numpy", numpy)
    return seen


def test_a_plain_request_copies_to_the_device_once_and_waits_once(
    starter_template, serve, traffic, monkeypatch
):
    monkeypatch.setattr(runner, "BATCHES", (1,))
    with serve(starter_template) as http:
        traffic.update(upload=0, wait=0, back=[])
        answer = http.post("/v1/segment", content=CAT.read_bytes()).json()
        assert 'everseg_class_unlike_count{class="cat"} 1.0' in http.get("/metrics").text
    assert answer["segments"][0]["label"] == "cat"
    assert traffic == {"upload": 1, "wait": 1, "back": []}  # Results land in standing buffers.


def test_the_refiners_encoding_never_comes_to_the_host(starters, traffic):
    assert starters.instances(Photo.from_path(CAT), InstanceOptions()).counts == {"cat": 1}
    [encoding] = starters.refiner._encodings.values()
    sizes = {part.shape[-2:] for part in encoding.values()}
    assert (128, 128) in (back := {shape[-2:] for shape in traffic["back"]}) and not back & sizes
    assert traffic["wait"] <= 8  # With two for the refiner's trial. It has 15 prompts or more.


@pytest.mark.parametrize("classes", [20, 10_000])
def test_all_that_is_captured_stays_on_the_device(starters, classes):
    """On fake CUDA tensors, an array that was left on the host, or a value read back, raises."""
    stage, real = starters.stage, starters.runner
    tables, _ = slot_tables(stage, starters.engine.network)
    rows, calibration = np.arange(classes) % 20, stage.members[0].file.card.calibration
    routers = RouterBank.of(
        [stage.members[r].router for r in rows], [calibration] * classes, exact=False
    )
    parts = (tables.thresholds, tables.layers, tables.ridges, tables.discriminants)
    tables = SlotTables(
        routers, *(part[rows] for part in parts), tables.confidence, tables.unlikeness
    )
    backbone = copy.deepcopy(real._backbone)
    packed = backbone.pack(np.zeros((336, 448, 3), np.uint8))

    def fake(one):
        dtype = one.dtype if torch.is_tensor(one) else getattr(torch, one.dtype.name)
        return torch.empty(one.shape, dtype=dtype, device="cuda")

    with FakeTensorMode(), torch.no_grad():
        for module in backbone._network.modules():
            for held in (module._parameters, module._buffers):
                held.update({name: fake(one) for name, one in held.items() if one is not None})
        vars(backbone).update({k: fake(v) for k, v in vars(backbone).items() if torch.is_tensor(v)})
        faked = replace(
            real._stage,
            tables=map_arrays(fake, tables),
            whiten=map_arrays(fake, stage.reference.whiten),
        )
        slots, tokens = runner.run_padded(faked, backbone, fake(np.stack([packed] * 3)))
    assert {one.device.type for one in (*slots, *tokens)} == {"cuda"}
    assert (slots.scores.shape, slots.logits.shape) == ((3, classes), (3, 16, len(packed)))


class HostTraffic(TorchDispatchMode):
    """Notes each operator that reads a value back, or makes a tensor from the host's memory."""

    def __init__(self):
        super().__init__()
        self.seen, self.count = set(), 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.count += 1
        self.seen |= {operator.overloadpacket.__name__} & {
            "_local_scalar_dense",
            "is_nonzero",
            "lift_fresh",
            "nonzero",
        }
        return operator(*arguments, **options or {})


def test_nothing_that_is_captured_needs_the_host(tiny, starters, monkeypatch):
    """A capture allows neither. This runs every kind of router, and the refiner's two networks."""
    counts = []

    def checked(work):
        def run(*arguments):
            with HostTraffic() as traffic:
                results = work(*arguments)
            counts.append((traffic.count, traffic.seen))
            return results

        return run

    monkeypatch.setattr(Accelerator, "capture", lambda _, work: checked(work))
    for release in (4, None):
        load(tiny, on_device, release)
    refiner = TorchRefiner(starters.refiner.files, starters.refiner.hardware)
    ask(refiner.decoder(PICTURE), Prompt(points=[(0.5, 0.5)]))
    assert len(counts) == 4 and all(count > 100 and not seen for count, seen in counts)


def fail_to_capture(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


def wrong(field, by):
    def run(tables, *arguments, real=SlotTables.run):
        slots = real(tables, *arguments)
        return slots._replace(**{field: by(getattr(slots, field))})

    return SlotTables, "run", run


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((Accelerator, "capture", fail_to_capture), "could not be captured"),
        (wrong("scores", lambda scores: scores + 0.02), "scores differ"),
        (wrong("support", lambda support: support * torch.nan), "scores differ"),
        (wrong("logits", torch.neg), "masks differ"),
        (
            (
                runner.PaddedBackbone,
                "pack",
                lambda self, pixels, real=runner.PaddedBackbone.pack: real(self, 255 - pixels),
            ),
            "backbone is off by",
        ),
    ],
)
def test_a_device_that_fails_its_check_leaves_the_heads_to_the_host(
    tiny, fault, cause, monkeypatch, caplog
):
    monkeypatch.setattr(*fault)
    cascade = load(tiny, on_device)
    assert not isinstance(cascade.runner, DeviceRunner)
    assert "the heads run on the host" in caplog.text and cause in caplog.text
    ours, theirs = (
        one.segment(PICTURE, SegmentOptions()) for one in (cascade, load(tiny, on_host))
    )
    assert (
        [s.confidence for s in ours.segments]
        == approx([s.confidence for s in theirs.segments], abs=1e-3)
        != []
    )


def test_a_capture_that_fails_later_costs_only_speed(tiny, monkeypatch, caplog):
    cascade = load(tiny, on_device)
    before = cascade.segment(PICTURE, SegmentOptions())
    monkeypatch.setattr(Accelerator, "capture", fail_to_capture)
    cascade.runner.warm_up()
    assert caplog.text.count("could not be captured") == 1
    assert cascade.segment(PICTURE, SegmentOptions()) == before


def test_a_release_is_swapped_under_load(tiny, serve):
    registry, answers, stop = Registry.open(tiny), [], threading.Event()

    def stream():
        while not stop.is_set():
            answers.append(http.post("/v1/segment", content=PICTURE.data).json())

    with serve(tiny) as http, ThreadPoolExecutor(3) as pool:
        replica = http.app.state.replica
        streams = [pool.submit(stream) for _ in range(3)]
        try:
            for change in (
                lambda: None,
                lambda: registry.remove("ball"),
                lambda: registry.rollback(3),
            ):
                change()
                eventually(lambda: any(one["release"] == registry.latest() for one in answers))
                assert isinstance(replica.live.current.runner, DeviceRunner)
        finally:
            stop.set()
        assert [one.result() for one in streams] == [None] * 3
    for number in {one["release"] for one in answers}:
        theirs = load(tiny, on_host, number).segment(PICTURE, SegmentOptions()).segments
        for one in (one for one in answers if one["release"] == number):
            found = {segment["label"]: segment["confidence"] for segment in one["segments"]}
            assert found == approx({s.label: s.confidence for s in theirs}, abs=0.01)


def test_predict_and_ray_feed_the_device_in_batches(tiny, tmp_path, monkeypatch):
    """Both answer through `Segmenter`."""

    def open_engine(backbone, hardware):
        (engine := on_device(backbone)).runtime.concurrency = 4
        return engine

    monkeypatch.setattr(Engine, "open", open_engine)
    (photos := tmp_path / "photos").mkdir()
    for number in range(4):
        scene(number)[0].save(photos / f"{number}.png")
    segmenter = Segmenter(BulkSettings(str(tiny), 2, SegmentOptions(), Hardware()))
    tasks, sizes, run = (
        list(map(BulkTask, list_sources([str(photos)]))),
        [],
        DeviceRunner._run_padded,
    )
    monkeypatch.setattr(
        DeviceRunner,
        "_run_padded",
        lambda self, items: sizes.append(len(items)) or run(self, items),
    )
    with held_until(4):
        results = list(segmenter.answer(tasks))
    assert sizes == [4] and all(result.error is None for result in results)
