"""What the peers compute: eager torch, in half precision on a GPU."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco
from torchvision.models.segmentation import deeplabv3_resnet101

from everseg_cascade.arrays import Bytes
from everseg_cascade.images.photo import Photo
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.features import Features
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_cascade.networks.torch_runtime.runtime import load_network
from everseg_cascade.options import SegmentOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry


class SameCascade:
    """It borrows everseg's own decoding, heads and masks, so only the serving differs."""

    def __init__(self, location: str, device: str) -> None:
        registry = Registry.open(location)
        backbone = registry.backbone(release := registry.release())
        # This engine is never run, so it opens no session.
        self._cascade = Loader(
            registry, lambda _: Engine.open(backbone, Hardware(Device.CPU))
        ).load(release)
        self._network, self._device = load_network(backbone).to(device, _dtype(device)), device

    @torch.inference_mode()
    def __call__(self, photos: list[Photo]) -> list[Any]:
        engine, answers = self._cascade.engine, {}
        by_shape: dict[tuple[int, ...], dict[int, Bytes]] = defaultdict(dict)
        for index, photo in enumerate(photos):
            pixels = engine.network.geometry.decode(photo)
            by_shape[pixels.shape][index] = pixels
        for group in by_shape.values():
            outputs = self._network(torch.from_numpy(np.stack([*group.values()])).to(self._device))
            for index, *parts in zip(group, *(o.cpu().numpy() for o in outputs), strict=True):
                features = Features(BackboneOutput(*parts), engine.reference)
                answers[index] = self._cascade.segment_features(
                    features, photos[index].size, SegmentOptions()
                )
        return [answers[index].model_dump() for index in range(len(photos))]


class DeepLab:
    """With random weights."""

    SIZE = (512, 512)

    def __init__(self, device: str) -> None:
        network = deeplabv3_resnet101(weights=None, weights_backbone=None, num_classes=21)
        self._network, self._device = network.eval().to(device, _dtype(device)), device

    @torch.inference_mode()
    def __call__(self, photos: list[Photo]) -> list[Any]:
        pixels = torch.from_numpy(np.stack([photo.decode().resize(self.SIZE) for photo in photos]))
        images = pixels.to(self._device, _dtype(self._device)).permute(0, 3, 1, 2) / 255
        maps = self._network(images)["out"].argmax(1).byte().cpu().numpy()
        answers = []
        for photo, small in zip(photos, maps, strict=True):
            full = Image.fromarray(small).resize(photo.size, Image.Resampling.NEAREST)
            labels = np.asfortranarray(full)
            masks = {int(label): coco.encode(labels == label) for label in np.unique(small)}
            answers.append({label: mask["counts"].decode() for label, mask in masks.items()})
        return answers


def _dtype(device: str) -> torch.dtype:
    return torch.float32 if device == "cpu" else torch.float16
