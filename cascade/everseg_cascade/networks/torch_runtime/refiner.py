"""The refiner on the accelerator. A photo's encoding stays there, and prompts share passes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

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

_PROMPT_BATCHES = (1, 2, 4, 8, 16)
_PROMPT_PARTS = ("points", "labels", "mask", "has_mask")


class TorchRefiner(Refiner):
    def __init__(self, files: RefinerFiles, hardware: Hardware) -> None:
        super().__init__(files, hardware)
        self._accelerator = accelerator = open_accelerator(hardware.device)
        self._encode = CapturedFunction(accelerator, self._run_encoder, (1,))
        self._decode = CapturedFunction(accelerator, self._run_decoder, _PROMPT_BATCHES)
        self._networks: dict[str, OnnxGraph] = {}

    def input_of(self, photo: Photo) -> Bytes:
        return decode(photo, INPUT_SIZE)

    def encode(self, pixels: Bytes) -> Encoding:
        with self._opening:  # Here, since reading or fetching them would hold up the accelerator.
            self._networks = self._networks or self._load()
        _, kept = self._accelerator.call(partial(self._encode, [[pixels]]))
        return dict(zip(ENCODING_PARTS, kept, strict=True))

    def decoder_of(self, encoding: Encoding) -> Decoder:
        return partial(self._answer, encoding)

    def _answer(self, encoding: Encoding, prompts: Sequence[Prompt]) -> list[LazyCandidates]:
        """Prompts with as many points share a pass."""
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

    def _run_encoder(self, pixels: Tensor) -> Results:
        return [], [part.half()[None] for part in self._networks[ENCODER]({"pixels": pixels})]

    def _run_decoder(self, *inputs: Tensor) -> Results:
        decoder, count = self._networks[DECODER], len(_PROMPT_PARTS)
        image = dict(zip(ENCODING_PARTS, (part[0].float() for part in inputs[count:]), strict=True))

        def one_prompt(*prompt: Tensor) -> list[Tensor]:
            return decoder(image | dict(zip(_PROMPT_PARTS, prompt, strict=True)))

        with tensor_cores(self.hardware.precision):
            return torch.vmap(one_prompt)(*inputs[:count]), []

    def _load(self) -> dict[str, OnnxGraph]:
        """The decoder stays in float32, since half precision would move a prompt's points."""
        is_half = self.hardware.precision is Precision.FP16
        dtypes = {ENCODER: torch.float16 if is_half else torch.float32, DECODER: torch.float32}
        graphs = {part: OnnxGraph(self.files.path(part), dtype) for part, dtype in dtypes.items()}
        device = self._accelerator.device
        return self._accelerator.call(
            lambda: {part: one.to(device) for part, one in graphs.items()}
        )
