"""Refinement: a head says what and roughly where, and the refiner says where each part ends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from everseg_cascade.classes.card import PromptKind, Refinement
from everseg_cascade.classes.loaded import Prediction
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
from everseg_cascade.networks.refiner import Decoder, Prompt
from everseg_core.arrays import Floats
from everseg_core.options import Fusion

_POINTS = 4
_POINT_SPACING = 6
_PROMPT_LOGIT = 6


_MAX_OPINION = 4
_MIN_AGREEMENT = 0.4
"""An answer whose IoU with its part is lower is about something else, and is not heard."""


def refine_layer(
    verdicts: Sequence[Prediction], fusion: Fusion, decoder: Callable[[], Decoder]
) -> list[Prediction]:
    """Patch heads' verdicts, on `MASK_GRID`. `decoder` is called only if one is refined."""
    refined = []
    for verdict, logits in zip(verdicts, held_logits(verdicts, fusion), strict=True):
        rule = verdict.claim.member.file.card.refinement or Refinement()
        truncated = rule.weight > 0 and len(parts_of(logits > 0, MAX_PARTS + 1)) > MAX_PARTS
        if rule.weight:
            logits = blend(logits, {k: opinion(logits, k, decoder) for k in rule.prompts}, rule)
        # Between two objects, the refiner knows the edge better than the arbiter does.
        rank = logits if fusion is Fusion.ARBITER else on_mask_grid(verdict.rank)
        refined.append(replace(verdict, logits=logits, rank=rank, truncated=truncated))
    return refined


def held_logits(verdicts: Sequence[Prediction], fusion: Fusion) -> list[Floats]:
    """Each class's logits on `MASK_GRID`, claiming nothing that a rival takes from it."""
    if not verdicts:
        return []
    logits = np.stack([on_mask_grid(verdict.logits) for verdict in verdicts])
    ranks = np.stack([on_mask_grid(verdict.rank) for verdict in verdicts])
    held = rule_of(fusion)(*(field.reshape(len(verdicts), -1) for field in (logits, ranks)))
    return list(only(logits, held.reshape(logits.shape)))


def opinion(logits: Floats, kind: PromptKind, decoder: Callable[[], Decoder]) -> Floats:
    """The refiner's logits for the class's parts together. NaN where it has nothing to say."""
    unheard, answers = logits > 0, []
    for part in parts_of(unheard):
        points = () if kind == "box" else points_in(part, _POINTS, _POINT_SPACING)
        guess = only(logits, part).clip(-_PROMPT_LOGIT, _PROMPT_LOGIT) if kind == "logits" else None
        candidates = decoder()(Prompt(box_of(part), points, logits=guess))
        agreement = overlap(candidates.logits > 0, part)
        # A bare box may mean several things.
        best = int((agreement * candidates.quality).argmax()) if kind == "box" else 0
        if agreement[best] >= _MIN_AGREEMENT:
            answers.append(candidates.logits[best])
            unheard = unheard & ~part
    if not answers:
        return np.full_like(logits, np.nan)
    together = np.max(answers, 0)
    return np.where(grown(unheard, 1) & (together < 0), np.float32(np.nan), together)


def blend(logits: Floats, opinions: Mapping[PromptKind, Floats], rule: Refinement) -> Floats:
    votes = [(opinions[k] + rule.offset).clip(-_MAX_OPINION, _MAX_OPINION) for k in rule.prompts]
    return np.asarray(logits + rule.weight / len(votes) * np.nansum(votes, 0), np.float32)
