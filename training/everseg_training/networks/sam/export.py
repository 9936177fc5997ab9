"""Exporting a SAM 2 model, and checking that its graphs answer as it does."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import Sam2Model
from transformers.utils import logging as transformers_logging

from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_cascade.networks.refiner import (
    DECODER,
    ENCODER,
    INPUT_SIZE,
    INT8_ENCODER,
    MASK_GRID,
    Prompt,
    Refiner,
    ask,
)
from everseg_cascade.networks.refiner_files import RefinerFiles, RefinerSpec
from everseg_core.arrays import Bools, Bytes
from everseg_core.errors import ParameterError, UnreadableError
from everseg_registry.blobs import digest_of
from everseg_training.networks.hub import FILES, download
from everseg_training.networks.onnx_export import write_graph
from everseg_training.networks.precisions import CHECK_ON, FIT_ON, sample_photo, sample_picture
from everseg_training.networks.quantise import to_int8
from everseg_training.networks.sam.image_encoder import MEAN, STD, ImageEncoder
from everseg_training.networks.sam.mask_decoder import MaskDecoder
from everseg_training.progress import say

_MIN_AGREEMENT = {ENCODER: 0.99, INT8_ENCODER: 0.93}
"""The lowest accepted mean IoU of each graph's masks with the torch model's."""
_BOXES = [((0.1, 0.05), (0.7, 0.9)), ((0.28, 0.04), (0.69, 0.75)), ((0.53, 0.15), (0.72, 0.83))]


def export_refiner(name: str, folder: Path, export_version: int) -> RefinerSpec:
    """Write the graphs into `folder`. `name` is a hub repository, or a download of one."""
    source = Path(name).resolve() if Path(name).is_dir() else download(name)
    sam = load_sam(source)
    spec = RefinerSpec(
        name=source.name if Path(name).is_dir() else name,
        digest=digest_of(source / FILES[1]),
        export_version=export_version,
    )
    with torch.no_grad():
        _write_graphs(sam, folder)
        geometry = Geometry(1, INPUT_SIZE)
        expected = _masks_of(sam, sample_picture(CHECK_ON, geometry))
    model = ir.load(folder / ENCODER)
    to_int8(model, [sample_picture(picture, geometry) for picture in FIT_ON])
    ir.save(model, folder / INT8_ENCODER)

    files = RefinerFiles(spec, dict.fromkeys(_MIN_AGREEMENT, ""), folder.joinpath)
    for precision in (Precision.FP32, Precision.INT8):
        refiner = Refiner(files, Hardware(Device.CPU, precision))
        decode = refiner.decoder(sample_photo(CHECK_ON))
        found = np.stack([ask(decode, Prompt(box)).logits[1:] > 0 for box in _BOXES])
        agreement = np.mean((found & expected).sum((2, 3)) / (found | expected).sum((2, 3)).clip(1))
        if agreement < _MIN_AGREEMENT[refiner.encoder]:
            if precision is Precision.FP32:
                raise ParameterError(
                    f"{name} cannot be exported: its graphs' masks differ from torch's"
                )
            say(f"This refiner will not run in int8: its masks are off by {1 - agreement:.0%}")
            (folder / INT8_ENCODER).unlink()
    return spec


def load_sam(folder: Path) -> Any:
    """The torch model, set up for the refiner's input size."""
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        if (kind := json.loads((folder / FILES[0]).read_bytes())["model_type"]) not in {
            "sam2",
            "sam2_video",
        }:
            raise ValueError(f"it is a {kind} model")
        sam: Any = Sam2Model.from_pretrained(folder, use_safetensors=True)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UnreadableError(
            f"{folder}: expected the {' and '.join(FILES)} of a SAM 2 model: {error}"
        ) from error
    side = MASK_GRID[0]
    sam.backbone_feature_sizes = [[side >> level] * 2 for level in range(3)]
    sam.prompt_encoder.image_embedding_size = (side // 4, side // 4)
    sam.prompt_encoder.mask_input_size = MASK_GRID
    sam.prompt_encoder.input_image_size = INPUT_SIZE.width
    return sam.requires_grad_(False)


def normalised(pixels: Bytes) -> Tensor:
    """(height, width, 3) bytes as the torch model's input."""
    return ((torch.tensor(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)[
        None
    ]


def _write_graphs(sam: Any, folder: Path) -> None:
    cells = (MASK_GRID[0] // 4) ** 2
    encoding = {
        "embedding": torch.zeros(cells, 256),
        "fine": torch.zeros(cells, 256),
        "finest": torch.zeros(4 * cells, 128),
    }
    prompt = {
        "points": torch.zeros(3, 2),
        "labels": torch.zeros(3, dtype=torch.int64),
        "mask": torch.zeros(MASK_GRID),
        "has_mask": torch.zeros(1),
    }
    pixels = {"pixels": torch.zeros(1, *INPUT_SIZE, 3, dtype=torch.uint8)}
    write_graph(ImageEncoder(sam), pixels, list(encoding), folder / ENCODER, {})
    free = {"points": 1, "labels": 1}
    write_graph(MaskDecoder(sam), encoding | prompt, ["logits", "quality"], folder / DECODER, free)


def _masks_of(sam: Any, pixels: Bytes) -> Bools:
    """(boxes, 3, *MASK_GRID)"""
    boxes = torch.tensor(_BOXES).reshape(1, -1, 4) * INPUT_SIZE.width - 0.5
    return np.asarray(sam(normalised(pixels), input_boxes=boxes).pred_masks[0] > 0)
