"""Each kind of request against the plain one, and against other tools.

    python benchmarks/speed.py PIXEL_CLASS_FILE... [--photos N] [--json]

One request at a time, all sides in turn on each photo. It needs the `bench` extra.
"""

import argparse
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

from harness import servers
from harness.load import paired_ratio, send
from harness.peer_models import EagerRefined, Yolo
from harness.photos import DATA, validation_photos
from harness.report import machine, show
from threadpoolctl import threadpool_limits

from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_core.media.photo import Photo
from everseg_core.options import DEFAULT_PATCHES
from everseg_datasets import list_images
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.creation import create_registry

PATHS = {
    "plain": "/v1/segment",
    "low": "/v1/segment?detail=low",
    "refined": "/v1/segment?refine=true",
    "second_prompt": "/v1/prompt?point=100,100",
}
RATIOS = [
    ("plain", "low"),
    ("refined", "plain"),
    ("instances", "plain"),
    ("second_prompt", "plain"),
    ("eager_refined", "refined"),
    ("collecting", "plain"),
    ("with_pixel_classes", "plain"),
    ("nuclei_instances", "plain"),
    ("plain", "yolo"),
    ("instances", "yolo"),
]


def measure(
    work: Path, photos: Sequence[bytes], pixel_classes: Sequence[Path], nuclei: Sequence[bytes]
) -> dict[str, Any]:
    registry = create_registry(work / "registry", starter=True)
    cascade = Loader(registry, partial(Engine.open, hardware=Hardware(Device.CPU))).load(
        registry.release()
    )
    eager, yolo = EagerRefined(cascade), Yolo(work)
    with ExitStack() as stack:
        # Instances get a server of their own, or they would find the photo's encoding cached.
        new, other = (
            stack.enter_context(servers.everseg(name, work / "registry", "--device", "cpu"))
            for name in ("masks", "instances")
        )
        sides = {name: replace(new, path=path) for name, path in PATHS.items()}
        sides["instances"] = replace(other, path="/v1/instances")
        for name in ("collecting", "with_pixel_classes"):
            copy = Registry.open(shutil.copytree(work / "registry", work / name))
            if name == "with_pixel_classes":
                copy.register([Addition(path.read_bytes()) for path in pixel_classes])
            options = ("--device", "cpu", "--collect", str(100 * (name == "collecting")))
            sides[name] = stack.enter_context(servers.everseg(name, work / name, *options))
        counting = replace(sides["with_pixel_classes"], path="/v1/instances")
        clock: dict[str, list[float]] = defaultdict(list)
        for number, body in enumerate(photos):
            if number == 3:
                clock.clear()  # Those warmed everything up.
            photo = Photo.from_bytes(body)
            features = cascade.engine.encode(photo, DEFAULT_PATCHES)
            for name, server in sides.items():
                clock[name].append(send(server, [body]).replies[0].seconds)
            crowd = nuclei[number % len(nuclei)]
            clock["nuclei_instances"].append(send(counting, [crowd]).replies[0].seconds)
            for name, peer in {
                "eager_refined": partial(eager, features=features),
                "yolo": yolo,
            }.items():
                clock[name].append(timeit(partial(peer, photo), number=1))
                time.sleep(0.2)  # Its threads spin on for a moment.
        memory = {"refining": other.memory_mb()}
        send(sides["refined"], photos, 4)
        memory["refining_under_load"] = new.memory_mb()
    return {
        **{f"{a}_over_{b}": paired_ratio(clock[a], clock[b]) for a, b in RATIOS},
        "p50_ms": {name: round(1000 * median(times)) for name, times in clock.items()},
        "memory_mb": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--photos", type=int, default=30)
    parser.add_argument("--voc", type=Path, default=DATA / "voc2012", help="PASCAL VOC 2012")
    parser.add_argument("--nuclei", type=Path, default=DATA / "small" / "nuclei" / "val")
    parser.add_argument("pixel_classes", type=Path, nargs="+", help="class files; one is of nuclei")
    given = parser.parse_args()
    servers.exit_on_sigterm()
    threadpool_limits(1, "blas")  # as the command line does
    with tempfile.TemporaryDirectory() as work:
        photos = validation_photos(given.voc, given.photos + 3)
        nuclei = [path.read_bytes() for path in list_images(given.nuclei)]
        report = measure(Path(work), photos, given.pixel_classes, nuclei)
    show({"machine": machine()} | report, given.json)


if __name__ == "__main__":
    main()
