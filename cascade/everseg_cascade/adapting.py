"""Running the routed classes' adapters: one more pass of the backbone each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from everseg_cascade.classes.loaded import LoadedClass, Wanted
from everseg_cascade.classes.predictions import HeadOutput
from everseg_cascade.heads.adapter import RIDGE_SHARE, AdapterHead
from everseg_cascade.inference import Inference
from everseg_cascade.masks.upsample import on_grid
from everseg_cascade.runner import Runner
from everseg_core.arrays import Floats

MAX_ADAPTERS = 8
"""The most adapters that run for one answer."""
MAX_LOGIT = 100.0


def excess_adapters(members: Sequence[LoadedClass], wanted: Wanted) -> list[LoadedClass]:
    """The classes over `MAX_ADAPTERS`. `members` come by falling score; wanted ones run first."""
    adapters = sorted((m for m in members if m.has_adapter), key=lambda m: not wanted(m))
    return adapters[MAX_ADAPTERS:]


def run_adapters(
    outputs: Sequence[HeadOutput], inference: Inference, runner: Runner
) -> list[HeadOutput]:
    """Replace each adapter class's logits by the adapter's finer ones plus a share of its own."""

    def adapted(output: HeadOutput) -> HeadOutput:
        member, known = output.member, inference.adapted
        if member.digest not in known:
            with inference.timed("adapters"):
                known[member.digest] = _adapter_logits(member, inference, runner)
        own = known[member.digest]
        return replace(output, logits=own + RIDGE_SHARE * on_grid(output.logits, own.shape))

    return [adapted(o) if o.member.has_adapter and inference.has_photo else o for o in outputs]


def _adapter_logits(member: LoadedClass, inference: Inference, runner: Runner) -> Floats:
    inference.checkpoint()
    head = cast(AdapterHead, runner.stage.patch_head(member))
    pixels = runner.pixels(inference, member.own_patches)
    raw = runner.engine.runtime.run_adapted(pixels, head.adapter)
    tokens = np.concatenate([raw.patches, raw.middle], 2, dtype=np.float32)
    with np.errstate(all="ignore"):  # A class file's weights may overflow. NaN turns negative.
        logits = head.adapted_logits(tokens.reshape(-1, tokens.shape[2]), *tokens.shape[:2])
    return np.asarray(np.fmin(np.fmax(logits, -MAX_LOGIT), MAX_LOGIT), np.float32)
