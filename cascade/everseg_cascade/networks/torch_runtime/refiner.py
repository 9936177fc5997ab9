"""The refiner on the accelerator. A photo's encoding stays there, and prompts share passes."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.networks.refiner import (
    DECODER,
    ENCODER,
    ENCODING_PARTS,
    INPUT_SIZE,
    Candidates,
    Decoder,
    Encoding,
    LazyCandidates,
    Prompt,
    Refiner,
    prompt_inputs,
)
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_cascade.networks.torch_runtime.accelerator import (
    CapturedFunction,
    Results,
    open_accelerator,
    tensor_cores,
)
from everseg_cascade.networks.torch_runtime.onnx_graph import OnnxGraph
from everseg_cascade.networks.torch_runtime.resizing import decode
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Photo

logger = logging.getLogger(__name__)

_PROMPT_BATCHES = (1, 2, 4, 8, 16)
_PROMPT_PARTS = ("points", "labels", "mask", "has_mask")


class TorchRefiner(Refiner):
    """Falls back to ONNX Runtime if a stored graph does not run on torch."""

    def __init__(self, files: RefinerFiles, hardware: Hardware) -> None:
        super().__init__(files, hardware)
        self._loading = threading.Lock()
        self._is_loaded = False
        self._networks: _Networks | None = None

    def input_of(self, photo: Photo) -> Bytes:
        return decode(photo, INPUT_SIZE)

    def encode(self, pixels: Bytes) -> Encoding:
        with self._loading:
            if not self._is_loaded:
                self._networks, self._is_loaded = self._load(), True
        return self._networks.encode(pixels) if self._networks else super().encode(pixels)

    def decoder_of(self, encoding: Encoding) -> Decoder:
        return (
            partial(self._networks.answer, encoding)
            if self._networks
            else super().decoder_of(encoding)
        )

    def _load(self) -> "_Networks | None":
        files = self.files.path(ENCODER), self.files.path(DECODER)
        try:
            networks = _Networks(*files, self.hardware)
            blank = networks.encode(np.zeros((*INPUT_SIZE, 3), np.uint8))
            [answer] = networks.answer(blank, [Prompt(points=[(0.5, 0.5)])])
            if not np.isfinite(answer().logits).all():
                raise OverflowError("its logits are not finite")
        except (KeyError, TypeError, OverflowError, RuntimeError) as error:
            logger.warning("the refiner runs on ONNX Runtime, since torch cannot run it: %r", error)
            return None
        return networks


class _Networks:
    def __init__(self, encoder: Path, decoder: Path, hardware: Hardware) -> None:
        """The decoder stays in float32, since half precision would move a prompt's points."""
        self._accelerator = accelerator = open_accelerator(hardware.device)
        dtype = torch.float16 if hardware.precision is Precision.FP16 else torch.float32
        graphs = OnnxGraph(encoder, dtype), OnnxGraph(decoder, torch.float32)
        for graph in graphs:
            accelerator.call(partial(graph.to, accelerator.device))
        self._encode = CapturedFunction(accelerator, partial(run_encoder, graphs[0]), (1,))
        run = partial(run_decoder, graphs[1], hardware.precision)
        self._decode = CapturedFunction(accelerator, run, _PROMPT_BATCHES)

    def encode(self, pixels: Bytes) -> Encoding:
        _, kept = self._accelerator.call(partial(self._encode, [[pixels]]))
        return dict(zip(ENCODING_PARTS, kept, strict=True))

    def answer(self, encoding: Encoding, prompts: Sequence[Prompt]) -> list[LazyCandidates]:
        """Answer the prompts, batching those with the same number of points."""
        items = [list(prompt_inputs(prompt).values()) for prompt in prompts]
        by_points, most = defaultdict(list), _PROMPT_BATCHES[-1]
        for index, (points, *_) in enumerate(items):
            by_points[len(points)].append(index)
        batches = [
            same[at : at + most] for same in by_points.values() for at in range(0, len(same), most)
        ]

        def run() -> dict[int, LazyCandidates]:
            answers: dict[int, LazyCandidates] = {}
            for batch in batches:
                (logits, quality), _ = self._decode([items[i] for i in batch], *encoding.values())
                for row, index in enumerate(batch):
                    answers[index] = partial(Candidates, logits[row], quality[row])
            return answers

        answers = self._accelerator.call(run)
        return [answers[index] for index in range(len(prompts))]


def run_encoder(encoder: OnnxGraph, pixels: Tensor) -> Results:
    return [], [part.half()[None] for part in encoder({"pixels": pixels})]


def run_decoder(decoder: OnnxGraph, precision: Precision, *inputs: Tensor) -> Results:
    """Run the mask decoder on a batch of prompts for one photo.

    `inputs` are a batch of each of `_PROMPT_PARTS`, then the photo's `ENCODING_PARTS`.
    """
    prompts, encoding = inputs[: len(_PROMPT_PARTS)], inputs[len(_PROMPT_PARTS) :]
    image = dict(zip(ENCODING_PARTS, (part[0].float() for part in encoding), strict=True))

    def one_prompt(*prompt: Tensor) -> list[Tensor]:
        return decoder(image | dict(zip(_PROMPT_PARTS, prompt, strict=True)))

    with tensor_cores(precision):
        return torch.vmap(one_prompt)(*prompts), []
