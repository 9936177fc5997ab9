"""anomalib's PatchCore with its own defaults: a wide ResNet-50 at 256 pixels, and a 10% coreset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore


class PatchCore:
    def __init__(self, good: Sequence[Path]) -> None:
        self._module = Patchcore()
        model = self._module.model.train()
        model.feature_extractor.eval()
        for photo in good:
            self._run(photo)
        model.subsample_embedding(self._module.coreset_sampling_ratio)
        self.bank_bytes = int(model.eval().memory_bank.nbytes)

    def score(self, photo: Path) -> float:
        return float(self._run(photo).pred_score)

    @torch.no_grad()
    def _run(self, photo: Path) -> Any:
        pixels = self._module.pre_processor.transform(read_image(photo, as_tensor=True))
        return self._module.model(pixels[None])
