"""Training the convolutional head, and deciding whether it beats the ridge head that it corrects.

Among its inputs are the ridge head's out-of-fold logits (stacking), so it meets the kind of mistake
that it will have to mend.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.features import Features
from everseg_cascade.heads.conv import CHANNELS, DILATIONS, ConvHead, conv_inputs
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.reference import Reference
from everseg_training.evaluation.metrics import pooled_gain
from everseg_training.learners.default.augmentation import TrainingSample
from everseg_training.learners.default.cross_validation import CrossValidator, HeldOutPrediction
from everseg_training.learners.default.fitting import Correction

_BATCH = 8
_WINDOW = 22
"""A batch holds square windows of this many patches a side, since photos differ in shape."""
_STEPS_A_PHOTO, _MIN_STEPS, _MAX_STEPS = 5, 120, 800
_LEARNING_RATE, _WEIGHT_DECAY, _DROPOUT = 1e-2, 0.05, 0.2
_MIN_GAIN = 0.005


_RIDGE_SHARE = 0.5
"""Of the ridge head's logits, added after the training: together they beat either alone."""


@dataclass(frozen=True, eq=False)
class _Grid:
    fold: int
    values: Tensor
    """(rows, columns, inputs + 2), in half precision: the inputs, the share and a weight."""


def train_head(
    predictions: Sequence[HeldOutPrediction],
    validator: CrossValidator,
    samples: Sequence[TrainingSample],
    corrections: Sequence[Correction],
    reference: Reference,
    seed: int,
) -> dict[int | None, ConvHead] | None:
    """By the fold that it did not see, or None for all. None unless it wins on `predictions`."""
    models = validator.models
    weights = {sample: sample.labelled for sample in samples}
    for one in corrections:
        weights[one.sample] = weights.get(one.sample, 0) + _BATCH * one.patches.astype(np.float32)

    def grid(sample: TrainingSample) -> _Grid:
        features = Features.of(sample.raw, reference)
        logits = models.without[sample.fold].head.logits(features)
        columns = [conv_inputs(logits, features), sample.share, weights[sample]]
        values = np.column_stack(columns).reshape(*features.grid, -1)
        return _Grid(sample.fold, torch.tensor(values).half())

    steps = min(max(_STEPS_A_PHOTO * len(predictions), _MIN_STEPS), _MAX_STEPS)

    def train(fold: int | None) -> ConvHead:
        ridge = (models.whole if fold is None else models.without[fold]).head
        return _train([one for one in grids if one.fold != fold], ridge, steps, seed)

    def predict(heads: Mapping[int, ConvHead]) -> dict[HeldOutPrediction, HeldOutPrediction]:
        return {
            one: replace(
                one, logits=head.corrected(one.logits, Features.of(one.sample.raw, reference))
            )
            for one in predictions
            if (head := heads.get(one.sample.fold))
        }

    with _one_thread_each() as pool:
        grids = list(pool.map(grid, weights))
        better: dict[HeldOutPrediction, HeldOutPrediction] = {}
        heads: dict[int | None, ConvHead] = {}
        folds = sorted(models.without)
        for some in (folds[:2], folds[2:]):  # A head that starts badly costs only half.
            trained = dict(zip(some, pool.map(train, some), strict=True))
            heads.update(trained.items())
            better |= predict(trained)
            overlaps = ([one.overlap() for one in side] for side in (better, better.values()))
            gain, noise = pooled_gain(*overlaps)
            if gain <= 0:
                return None
        if gain < max(noise, _MIN_GAIN):
            return None
        return heads | {None: pool.submit(train, None).result()}


@contextmanager
def _one_thread_each() -> Iterator[ThreadPoolExecutor]:
    """So that the class file does not depend on how many cores there are."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _train(grids: Sequence[_Grid], ridge: RidgeHead, steps: int, seed: int) -> ConvHead:
    rng, inputs = np.random.default_rng(seed), grids[0].values.shape[-1] - 2

    def noise(*shape: int) -> Tensor:
        return torch.tensor(rng.normal(0, (3 * shape[-2]) ** -0.5, shape), dtype=torch.float32)

    embed, kernels = noise(inputs, CHANNELS), noise(len(DILATIONS), 9 * CHANNELS, CHANNELS)
    biases, out = torch.zeros(1 + len(DILATIONS), CHANNELS), torch.zeros(CHANNELS + 2)
    parameters = [tensor.requires_grad_() for tensor in (embed, kernels, biases, out)]
    groups: list[dict[str, Any]] = [
        {"params": parameters[:2]},
        {"params": parameters[2:], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=steps)
    laps = (rng.permutation(len(grids)) for _ in range(steps * _BATCH // len(grids) + 1))
    for chosen in np.concatenate(list(laps))[: steps * _BATCH].reshape(steps, _BATCH):
        batch = _windows([grids[index] for index in chosen], rng)
        share, weight = batch[..., -2:].unbind(-1)
        kept = (rng.random((_BATCH, inputs, 1)) > _DROPOUT) / (1 - _DROPOUT)
        dropped = embed * torch.tensor(kept, dtype=torch.float32)
        state = (batch[..., :-2].flatten(1, 2) @ dropped).unflatten(1, (_WINDOW, _WINDOW))
        state = (state + biases[0]).relu()
        for step, kernel, bias in zip(DILATIONS, kernels, biases[1:], strict=True):
            normed = functional.layer_norm(state, [CHANNELS]).permute(0, 3, 1, 2)
            taps = kernel.reshape(3, 3, CHANNELS, CHANNELS).permute(3, 2, 0, 1)
            mixed = functional.conv2d(normed, taps, bias, padding=step, dilation=step)
            state = state + mixed.permute(0, 2, 3, 1).relu()
        optimiser.zero_grad()
        _loss(state @ out[:-2] + out[-1], share, weight).backward()
        optimiser.step()
        schedule.step()
    out.data[-2] = _RIDGE_SHARE
    return ConvHead(ridge, *(tensor.detach().numpy() for tensor in parameters))


def _windows(grids: Sequence[_Grid], rng: np.random.Generator) -> Tensor:
    """A random window of each, mirrored or not. What a small grid leaves empty has no weight."""
    batch = torch.zeros(len(grids), _WINDOW, _WINDOW, grids[0].values.shape[-1])
    for place, grid in zip(batch, grids, strict=True):
        top, left = (
            int(rng.integers(max(side - _WINDOW, 0) + 1)) for side in grid.values.shape[:2]
        )
        window = grid.values[top : top + _WINDOW, left : left + _WINDOW]
        place[: len(window), : window.shape[1]] = window.flip(1) if rng.random() < 0.5 else window
    return batch


def _loss(logits: Tensor, share: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy and Dice."""
    entropy = functional.binary_cross_entropy_with_logits(logits, share, weight)
    belief = logits.sigmoid() * weight
    return entropy + 1 - (2 * (belief * share).sum() + 1) / ((belief + share * weight).sum() + 1)
