"""The peers, on LitServe: `peers.py MODEL REGISTRY DEVICE WORKERS BATCH --port PORT`."""

import argparse
import base64
from typing import Any

import litserve
from threadpoolctl import threadpool_limits

from everseg_cascade.networks.hardware import available_cpus
from everseg_core.media.photo import Photo


class Peer(litserve.LitAPI):
    def __init__(self, given: argparse.Namespace) -> None:
        super().__init__(max_batch_size=given.batch, batch_timeout=0.002 if given.batch > 1 else 0)
        self.given = given

    def setup(self, device: str) -> None:
        """Only the workers load torch. They share the cores out among them."""
        import cv2
        import torch
        from peer_models import LinearProbe, SameCascade, SameGraph, TorchYolo

        threads, registry = max(available_cpus() // self.given.workers, 1), self.given.registry
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        threadpool_limits(1, "blas")
        self.model = {
            "cascade": lambda: SameCascade(registry, device),
            "graph": lambda: SameGraph(registry, threads),
            "linear": lambda: LinearProbe(registry, device),
            "yolo": lambda: TorchYolo(device),
        }[self.given.model]()

    def decode_request(self, request: dict[str, str]) -> Photo:
        return Photo.from_bytes(base64.b64decode(request["image"]))

    def predict(self, photos: Photo | list[Photo]) -> Any:
        return self.model(photos) if isinstance(photos, list) else self.model([photos])[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "registry", "device"):
        parser.add_argument(name)
    for name in ("workers", "batch", "--port"):
        parser.add_argument(name, type=int)
    given = parser.parse_args()
    litserve.LitServer(
        Peer(given),
        accelerator=given.device,
        devices=1,
        workers_per_device=given.workers,
        timeout=False,
        fast_queue=True,
    ).run("127.0.0.1", given.port, log_level="warning", generate_client_file=False)
