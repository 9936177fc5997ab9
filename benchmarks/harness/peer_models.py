"""What the peers compute."""

import base64
import os
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn import functional

from everseg_cascade.cascade import Cascade
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.inference import Inference
from everseg_cascade.masks.parts import box_of, parts_of
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_cascade.networks.refiner import INPUT_SIZE, MASK_GRID
from everseg_cascade.networks.torch_runtime.runtime import load_network
from everseg_core.arrays import Bytes
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.options import SegmentOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_training.networks.hub import download
from everseg_training.networks.prepare import DEFAULT_BACKBONE, DEFAULT_REFINER
from everseg_training.networks.sam.export import load_sam, normalised
from everseg_training.networks.sources import HUB_BACKBONES

_YOLO_SIZE = (352, 448)
"""About as many pixels as the backbone gets of a photo, in multiples of 32."""


class SameCascade:
    """It borrows everseg's own decoding, heads and masks, so only the serving differs.

    It runs eager torch, in half precision on a GPU.
    """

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
                features = Features.of(BackboneOutput(*parts), engine.reference)
                answers[index] = self._cascade.segment(
                    Inference(photos[index].size, features), SegmentOptions()
                )
        return [answers[index].model_dump() for index in range(len(photos))]


class SameGraph:
    """everseg's own graph and cascade, on this worker's share of the cores."""

    def __init__(self, location: str, threads: int) -> None:
        registry, hardware = Registry.open(location), Hardware(Device.CPU, threads=threads)
        self._cascade = Loader(registry, partial(Engine.open, hardware=hardware)).load(
            registry.release()
        )

    def __call__(self, photos: list[Photo]) -> list[Any]:
        return [self._cascade.segment(photo, SegmentOptions()).model_dump() for photo in photos]


class LinearProbe:
    """The least that DINOv2 can be served with: one linear layer, and a label a patch.

    Every photo is stretched to one size, so that any can share a batch.
    """

    def __init__(self, location: str, device: str) -> None:
        registry = Registry.open(location)
        backbone = registry.backbone(registry.release())
        self._size, self._device = backbone.network.geometry.input_size(Size(4, 3)), device
        self._network = load_network(backbone).to(device, _dtype(device))
        self._linear = torch.nn.Linear(backbone.network.width, 21).to(device, _dtype(device))

    @torch.inference_mode()
    def __call__(self, photos: list[Photo]) -> list[Any]:
        pixels = np.stack([cv2.resize(_decoded(photo), self._size) for photo in photos])
        patches, _, _ = self._network(torch.from_numpy(pixels).to(self._device))
        labels = self._linear(patches.to(_dtype(self._device))).argmax(-1).byte().cpu().numpy()
        return [{"labels": base64.b64encode(one).decode()} for one in labels]


class TorchYolo:
    """`Yolo`, through Ultralytics' own batches on torch, in half precision on a GPU."""

    def __init__(self, device: str) -> None:
        self._model, self._device = _untrained_yolo(Path(tempfile.mkdtemp())), device

    def __call__(self, photos: list[Photo]) -> list[Any]:
        options = {"imgsz": _YOLO_SIZE, "half": self._device != "cpu", "verbose": False}
        found = self._model.predict(list(map(_decoded, photos)), device=self._device, **options)
        return [{"objects": one.summary()} for one in found]


class Yolo:
    """Ultralytics' smallest segmentation model on ONNX Runtime, with random weights.

    Those find nothing, so it is spared the cost of any mask.
    """

    def __init__(self, folder: Path, size: tuple[int, int] = _YOLO_SIZE) -> None:
        with chdir(folder), redirect_stdout(sys.stderr):
            graph = _untrained_yolo(folder).export(format="onnx", imgsz=size, simplify=False)
        self.graph, self._size = folder / graph, size
        from ultralytics import YOLO

        self._model = YOLO(self.graph, task="segment")

    def __call__(self, photo: Photo) -> Any:
        return self._model.predict(photo.decode(), imgsz=self._size, device="cpu", verbose=False)


class EagerRefined:
    """DINOv2 and SAM 2.1 in eager transformers, at everseg's input sizes, with its heads.

    SAM gets one box a part, all in one batch: less than everseg asks of its refiner.
    """

    def __init__(self, cascade: Cascade) -> None:
        from transformers import Dinov2Model

        self._cascade = cascade
        self._dino = Dinov2Model.from_pretrained(download(HUB_BACKBONES[DEFAULT_BACKBONE])).eval()
        self._sam = load_sam(download(DEFAULT_REFINER))

    @torch.inference_mode()
    def __call__(self, photo: Photo, features: Features) -> Any:
        """The heads read `features`, so that both sides refine the same parts."""
        self._dino(normalised(self._cascade.engine.network.geometry.decode(photo)))
        segments = self._cascade.segment(
            Inference(Size(*MASK_GRID), features), SegmentOptions()
        ).segments
        if not (
            boxes := [
                box_of(part)
                for one in segments
                for part in parts_of(np.ascontiguousarray(one.mask))
            ]
        ):
            return []
        prompts = torch.tensor(boxes).reshape(1, -1, 4) * INPUT_SIZE.width
        pixels = normalised(Geometry(1, INPUT_SIZE).decode(photo))
        logits = self._sam(pixels, input_boxes=prompts, multimask_output=False).pred_masks[0]
        masks = functional.interpolate(logits, photo.size[::-1], mode="bilinear")[:, 0] > 0
        return [Rle.encode(mask.numpy()) for mask in masks]


def _untrained_yolo(folder: Path) -> Any:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    from ultralytics import YOLO

    return YOLO("yolo26n-seg.yaml")


def _decoded(photo: Photo) -> Bytes:
    return cv2.imdecode(np.frombuffer(photo.data, np.uint8), cv2.IMREAD_COLOR)


def _dtype(device: str) -> torch.dtype:
    return torch.float32 if device == "cpu" else torch.float16
