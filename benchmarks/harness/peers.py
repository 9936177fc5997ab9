"""The peers, on LitServe: `peers.py cascade|deeplab REGISTRY DEVICE WORKERS BATCH --port PORT`."""

import argparse
import base64
from collections import defaultdict
from typing import Any

import litserve
import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco
from threadpoolctl import threadpool_limits
from torchvision.models.segmentation import deeplabv3_resnet101

from everseg_cascade.backbone import Features
from everseg_cascade.engine import Engine
from everseg_cascade.hardware import Device, Hardware, available_cpus
from everseg_cascade.images import Photo
from everseg_cascade.options import SegmentOptions
from everseg_cascade.torch_runtime.runtime import load_network
from everseg_cascade.view import View
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry


class Peer(litserve.LitAPI):
    """Eager torch, in half precision on a GPU, with the cores shared out among the workers."""

    def __init__(self, registry: str, workers: int, batch: int) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.01 if batch > 1 else 0)
        self.registry, self.workers = registry, workers

    def setup(self, device: str) -> None:
        torch.set_num_threads(max(available_cpus() // self.workers, 1))
        threadpool_limits(1, "blas")
        self.dtype = torch.float32 if device == "cpu" else torch.float16
        self.network = self.load().eval().to(device, self.dtype)

    def load(self) -> torch.nn.Module:
        raise NotImplementedError

    def answer(self, photos: list[Photo]) -> list[Any]:
        raise NotImplementedError

    def decode_request(self, request):  # type: ignore[no-untyped-def]  # LitServe reads the types.
        return Photo.from_bytes(base64.b64decode(request["image"]))

    def predict(self, photos: Photo | list[Photo]) -> Any:
        with torch.inference_mode():
            return self.answer(photos) if isinstance(photos, list) else self.answer([photos])[0]


class SameCascade(Peer):
    """It borrows everseg's own decoding, heads and masks, so only the serving differs."""

    def load(self) -> torch.nn.Module:
        registry = Registry.open(self.registry)
        backbone = registry.backbone(release := registry.release())
        # This engine is never run, so it opens no session.
        self.cascade = Loader(registry, Engine.open(backbone, Hardware(Device.CPU))).load(release)
        return load_network(backbone)

    def answer(self, photos: list[Photo]) -> list[Any]:
        engine, by_shape, answers = self.cascade.engine, defaultdict(dict), {}
        for index, photo in enumerate(photos):
            pixels = engine.network.geometry.decode(photo)
            by_shape[pixels.shape][index] = pixels
        for group in by_shape.values():
            outputs = self.network(torch.from_numpy(np.stack([*group.values()])).to(self.device))
            for index, *parts in zip(group, *(o.cpu().numpy() for o in outputs), strict=True):
                view = View(Features(*parts), engine.reference)
                answers[index] = self.cascade.segment(photos[index], SegmentOptions(), view)
        return [answers[index].model_dump() for index in range(len(photos))]


class DeepLab(Peer):
    """Random weights, at 512x512."""

    def load(self) -> torch.nn.Module:
        return deeplabv3_resnet101(weights=None, weights_backbone=None, num_classes=21)

    def answer(self, photos: list[Photo]) -> list[Any]:
        pixels = np.stack([photo.decode().resize((512, 512)) for photo in photos])
        images = torch.from_numpy(pixels).to(self.device, self.dtype).permute(0, 3, 1, 2) / 255
        maps = self.network(images)["out"].argmax(1).byte().cpu().numpy()
        answers = []
        for photo, small in zip(photos, maps, strict=True):
            labels = np.asfortranarray(Image.fromarray(small).resize(photo.size, Image.NEAREST))
            masks = {int(label): coco.encode(labels == label) for label in np.unique(labels)}
            answers.append({label: mask["counts"].decode() for label, mask in masks.items()})
        return answers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "registry", "device"):
        parser.add_argument(name)
    for name in ("workers", "batch", "--port"):
        parser.add_argument(name, type=int)
    given = parser.parse_args()
    peer = {"cascade": SameCascade, "deeplab": DeepLab}[given.model]
    litserve.LitServer(
        peer(given.registry, given.workers, given.batch),
        accelerator=given.device,
        devices=1,
        workers_per_device=given.workers,
        timeout=False,
    ).run("127.0.0.1", given.port, log_level="warning", generate_client_file=False)
