"""What a request costs the host beside a GPU, in bare `cv2.imdecode`s of its photo.

    python benchmarks/host.py --json

It needs no GPU: a real server replays the device's outputs. The cost is all the CPU time of that
server, from the socket to the metrics and the log, with one request at a time.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
from harness import servers
from harness.load import latencies, send
from harness.photos import DATA, validation_photos
from harness.report import machine, show
from harness.servers import Server

from everseg_training.creation import create_registry

REPLAYED = Path(__file__).parent / "harness" / "replayed.py"
REQUESTS = {
    "plain": ("/v1/segment", 10),
    "refined": ("/v1/segment?refine=true", 2),
    "objects": ("/v1/instances", 1),
}
"""Each one's path, and its passes over the photos in a round: CPU time has coarse ticks."""


def measure(server: Server, photos: Sequence[bytes], rounds: int) -> dict[str, Any]:
    ours, bare = [], []
    for _ in range(rounds):
        before = server.cpu_seconds()
        replies = send(server, photos).replies
        ours.append(server.cpu_seconds() - before)
        before = time.process_time()
        for photo in photos:
            cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)
        bare.append(time.process_time() - before)
    return {
        "in_decodes": round(median(np.divide(ours, bare)), 1),
        "cpu_ms": round(1000 * median(ours) / len(photos), 2),
        "decode_ms": round(1000 * median(bare) / len(photos), 2),
        "stages_ms": latencies(replies)["stages_ms"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--only", choices=REQUESTS, nargs="+", default=list(REQUESTS))
    parser.add_argument("--photos", type=int, default=40, help="more than the refiner remembers")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--voc", type=Path, default=DATA / "voc2012", help="PASCAL VOC 2012")
    given = parser.parse_args()
    servers.exit_on_sigterm()
    photos, report = validation_photos(given.voc, given.photos), {"machine": machine()}
    with tempfile.TemporaryDirectory() as work:
        create_registry(registry := Path(work) / "registry", starter=True)
        with servers.everseg("replayed", registry, "--no-worker", program=[REPLAYED]) as running:
            for name in given.only:
                path, passes = REQUESTS[name]
                send(server := replace(running, path=path), photos)  # Records the outputs.
                report[name] = measure(server, photos * passes, given.rounds)
    show(report, given.json)


if __name__ == "__main__":
    main()
