"""The two baselines. Each is one softmax head over all classes, on the same frozen features.

Joint training sees all images with all their labels at once. Fine-tuning takes the steps in turn,
and does nothing against forgetting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from pydantic_core import to_json
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.networks.reference import Reference
from everseg_core.masks.rle import Rle
from everseg_datasets import Dataset
from everseg_registry.blobs import digest_of
from everseg_training.benchmarks.checkpoints import code_digest, data_digest
from everseg_training.benchmarks.segmentation.cases import Case, CaseResult, encode
from everseg_training.benchmarks.segmentation.training import Training
from everseg_training.features import encode_files
from everseg_training.learners.cogcas.head import descend
from everseg_training.progress import track
from everseg_training.training_set import Target

_HIDDEN = 256
_DROPOUT = 0.4
_RATE = 3e-3
_BATCH = 1024
_STEPS_A_CLASS = 75
_MIN_STEPS = 200
_MAX_VALUES = 2**29
"""The most feature values held in memory for training, in half precision."""


class SharedHead(nn.Module):
    """Row 0 of the output is the background."""

    def __init__(self, reference: Reference, classes: int) -> None:
        super().__init__()
        self.centre = torch.tensor(reference.mean)
        self.spread = float(np.sqrt(reference.covariance.diagonal().mean()))
        self.hidden = nn.Linear(len(self.centre), _HIDDEN)
        self.output = nn.Linear(_HIDDEN, 1 + classes)

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = (tokens.float() - self.centre) / self.spread
        if self.training:
            # Drawing a mask for every patch would take longer than the step itself.
            masks = functional.dropout(torch.ones(32, inputs.shape[1]), _DROPOUT)
            inputs = inputs * masks.repeat(len(inputs) // 32, 1)
        logits: Tensor = self.output(self.hidden(inputs).relu())
        return logits


@dataclass(frozen=True, eq=False)
class SharedModel:
    head: SharedHead
    weights: str
    """The head's digest."""
    trained: Sequence[str]
    """The class of each output row after the first."""
    known: Sequence[str]
    """The classes that it may predict. The others count as background."""
    nbytes: int

    @classmethod
    def load(
        cls, file: Path, trained: Sequence[str], known: Sequence[str], reference: Reference
    ) -> "SharedModel":
        head = SharedHead(reference, len(trained)).eval().requires_grad_(False)
        head.load_state_dict(safetensors.torch.load_file(file))
        return cls(head, digest_of(file), trained, known, file.stat().st_size)

    @property
    def digest(self) -> str:
        return digest_of(to_json([self.weights, self.trained, self.known]))

    def answer(self, case: Case) -> CaseResult:
        masks = case.recall(self.weights, partial(self._masks, case))
        return CaseResult(
            {n: mask for n, mask in masks.items() if n in self.known}, {}, frozenset()
        )

    def own_mask(self, name: str, case: Case) -> tuple[float, Rle] | None:
        mask = self._masks(case).get(name)
        return None if mask is None else (1, mask)

    def _masks(self, case: Case) -> dict[str, Rle]:
        logits = self.head(torch.from_numpy(case.features.tokens))
        # Averaged over patches that look alike, as the default method's masks are.
        logits = logits + torch.from_numpy(case.features.propagate(logits.detach().numpy()))
        # A class that is below the background on every patch is so on every pixel.
        rows = (logits >= logits[:, :1]).any(0).nonzero()[:, 0]
        planes = logits[:, rows].reshape(1, *case.features.grid, -1).permute(0, 3, 1, 2)
        pixels = functional.interpolate(planes, case.photo.size[::-1], mode="bilinear")
        labels = rows.numpy()[pixels[0].permute(1, 2, 0).numpy().argmax(2)]
        masks = {self.trained[row - 1]: labels == row for row in rows[1:].tolist()}
        return {name: encode(mask) for name, mask in masks.items() if mask.any()}


def joint_models(training: Training) -> list[SharedModel]:
    """One head for all steps: an upper bound on the classes known at each."""
    classes = sorted(training.steps[-1].known)
    work = training.checkpoints.under(
        code_digest(__name__), data_digest(training.dataset.samples), classes
    )
    file = work.file("joint", partial(_train, None, training.dataset, classes, classes, training))
    reference = training.engine.reference
    return [SharedModel.load(file, classes, step.known, reference) for step in training.steps]


def finetuned_models(training: Training) -> list[SharedModel]:
    models: list[SharedModel] = []
    work = training.checkpoints.under(code_digest(__name__))
    for step, images in track(training.digests.items(), "Fine-tuning"):
        before = models[-1] if models else None
        train = partial(_train, before, step.images, step.new, step.known, training)
        file = work.under(before and before.weights, images, step.new).file("finetuned", train)
        models.append(SharedModel.load(file, step.known, step.known, training.engine.reference))
    return models


def _train(
    before: SharedModel | None,
    images: Dataset,
    labelled: Sequence[str],
    known: Sequence[str],
    training: Training,
) -> bytes:
    """Train the head. By the protocol, known classes that are not `labelled` are background."""
    rows = torch.tensor([0, *(1 + known.index(name) for name in labelled)])

    def loss() -> Tensor:
        batch = torch.randint(len(tokens), (_BATCH,))
        target = shares[batch].float()
        log_p = head(tokens.index_select(0, batch)).log_softmax(1)[:, rows]
        p = log_p.exp() * target.sum(1, keepdim=True)
        dice = (2 * (p * target).sum(0) + 1) / ((p + target).sum(0) + 1)
        total: Tensor = 1 - dice.mean() - (target * log_p).sum() / target.sum().clamp(min=1)
        return total

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training.recipe.seed)
        tokens, shares = _patches(images, labelled, training)
        head = SharedHead(training.engine.reference, len(known))
        if before is not None:
            for name, value in before.head.state_dict().items():
                head.state_dict()[name][: len(value)] = value
        descend(head, loss, max(_STEPS_A_CLASS * len(labelled), _MIN_STEPS), _RATE)
    return safetensors.torch.save(head.state_dict())


def _patches(images: Dataset, classes: Sequence[str], training: Training) -> tuple[Tensor, Tensor]:
    """Tokens, (patches, width), and each label's share of each patch, (patches, 1 + classes)."""
    samples = [sample for sample in images.samples if sample.read_masks is not None]
    engine, patches = training.engine, training.recipe.patches
    quota = max(_MAX_VALUES // ((engine.network.width + len(classes)) * len(samples)), 1)
    encoded = encode_files(engine, [sample.image for sample in samples], patches, "Shared head")
    tokens, shares = [], []
    for sample, features in zip(samples, encoded, strict=True):
        assert sample.read_masks is not None
        masks = sample.read_masks()
        planes = {c: masks.by_class[n] for c, n in enumerate(classes, 1) if n in masks.by_class}
        shape = next((plane.shape for plane in planes.values()), features.grid)
        void = np.zeros(shape, bool) if masks.void is None else masks.void
        planes[0] = ~np.logical_or.reduce([void, *planes.values()])
        share = np.zeros((len(features.tokens), 1 + len(classes)), np.float32)
        for column, plane in planes.items():
            share[:, column] = np.prod(Target(plane, void).on_grid(features.grid), axis=0)
        kept = torch.randperm(len(share))[:quota]
        tokens.append(torch.from_numpy(features.tokens)[kept].half())
        shares.append(torch.from_numpy(share)[kept].half())
    return torch.cat(tokens), torch.cat(shares)
