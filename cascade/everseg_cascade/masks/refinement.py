"""Refinement: a head says what and roughly where, and the refiner says where each part ends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from everseg_cascade.classes.card import PromptKind, Refinement
from everseg_cascade.classes.predictions import Layers, Prediction
from everseg_cascade.inference import Inference
from everseg_cascade.masks.fusion import rule_of
from everseg_cascade.masks.parts import (
    MAX_PARTS,
    box_of,
    grown,
    on_mask_grid,
    only,
    overlap,
    parts_of,
    points_in,
)
from everseg_cascade.networks.refiner import Candidates, Decoder, Decoders, Prompt
from everseg_core.arrays import Bools, Floats
from everseg_core.options import Fusion

_POINTS = 4
_POINT_SPACING = 6
_MAX_PROMPT_LOGIT = 6


_MAX_REFINER_LOGIT = 4
_MIN_AGREEMENT = 0.4
"""The refiner's mask is ignored if its IoU with the prompted part is lower than this."""


def refine(layers: Layers, fusion: Fusion, decoders: Decoders, inference: Inference) -> Layers:
    """Refine patch heads' predictions onto `MASK_GRID`. Other heads' predictions are unchanged."""
    with inference.timed("refine"):
        return [
            _refined([one for one in layer if not one.output.maps], fusion, decoders)
            + [one for one in layer if one.output.maps]
            for layer in layers
        ]


def _refined(
    predictions: Sequence[Prediction], fusion: Fusion, decoder: Callable[[], Decoder]
) -> list[Prediction]:
    refined = []
    for prediction, logits in zip(predictions, held_logits(predictions, fusion), strict=True):
        rule = prediction.output.member.file.card.refinement or Refinement()
        truncated = rule.weight > 0 and len(parts_of(logits > 0, MAX_PARTS + 1)) > MAX_PARTS
        if rule.weight:
            logits = blend(logits, logits_by_prompt(logits, rule.prompts, decoder), rule)
        # Between two objects, the refiner knows the edge better than the arbiter does.
        rank = logits if fusion is Fusion.ARBITER else on_mask_grid(prediction.rank)
        refined.append(replace(prediction, logits=logits, rank=rank, truncated=truncated))
    return refined


def held_logits(predictions: Sequence[Prediction], fusion: Fusion) -> list[Floats]:
    """Each class's logits on `MASK_GRID`, made negative where a rival wins the cell."""
    if not predictions:
        return []
    logits = np.stack([on_mask_grid(prediction.logits) for prediction in predictions])
    ranks = np.stack([on_mask_grid(prediction.rank) for prediction in predictions])
    held = rule_of(fusion)(*(field.reshape(len(predictions), -1) for field in (logits, ranks)))
    return list(only(logits, held.reshape(logits.shape)))


def logits_by_prompt(
    logits: Floats, kinds: Sequence[PromptKind], decoder: Callable[[], Decoder]
) -> dict[PromptKind, Floats]:
    """For each kind of prompt, the refiner's logits for the class's parts together.

    They are NaN where no mask was accepted. `decoder` is called only if there is a part.
    """
    parts = parts_of(logits > 0)
    boxes = [box_of(part) for part in parts]
    points = [points_in(part, _POINTS, _POINT_SPACING) for part in parts]

    def prompt(kind: PromptKind, index: int) -> Prompt:
        guess = None
        if kind == "logits":
            guess = only(logits, parts[index]).clip(-_MAX_PROMPT_LOGIT, _MAX_PROMPT_LOGIT)
        return Prompt(boxes[index], () if kind == "box" else points[index], logits=guess)

    prompts = [prompt(kind, index) for kind in kinds for index in range(len(parts))]
    answers = iter(decoder()(prompts) if prompts else ())
    return {
        kind: _merged_logits(logits, kind, [(part, next(answers)()) for part in parts])
        for kind in kinds
    }


def _merged_logits(
    logits: Floats, kind: PromptKind, answers: Sequence[tuple[Bools, Candidates]]
) -> Floats:
    unrefined, accepted = logits > 0, []
    for part, candidates in answers:
        agreement = overlap(candidates.logits > 0, part)
        # A box alone is ambiguous, so choose among the refiner's candidates.
        best = int((agreement * candidates.quality).argmax()) if kind == "box" else 0
        if agreement[best] >= _MIN_AGREEMENT:
            accepted.append(candidates.logits[best])
            unrefined = unrefined & ~part
    if not accepted:
        return np.full_like(logits, np.nan)
    together = np.max(accepted, 0)
    return np.where(grown(unrefined, 1) & (together < 0), np.float32(np.nan), together)


def blend(logits: Floats, by_prompt: Mapping[PromptKind, Floats], rule: Refinement) -> Floats:
    votes = [
        (by_prompt[k] + rule.offset).clip(-_MAX_REFINER_LOGIT, _MAX_REFINER_LOGIT)
        for k in rule.prompts
    ]
    return np.asarray(logits + rule.weight / len(votes) * np.nansum(votes, 0), np.float32)
