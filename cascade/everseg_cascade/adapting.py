"""Running the routed classes' adapters: one more pass of the backbone each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from PIL import Image

from everseg_cascade.classes.loaded import LoadedClass, Wanted
from everseg_cascade.classes.predictions import HeadOutput
from everseg_cascade.heads.adapter import FEWER_PATCHES, RIDGE_SHARE, AdapterHead
from everseg_cascade.inference import Inference
from everseg_cascade.masks.upsample import on_grid
from everseg_cascade.networks.geometry import resized
from everseg_cascade.runner import Runner
from everseg_core.arrays import Floats
from everseg_core.options import DEFAULT_PATCHES, HIGH_DETAIL_PATCHES

MAX_ADAPTERS = 8
"""In one answer."""
MAX_LOGIT = 100.0


def excess_adapters(members: Sequence[LoadedClass], wanted: Wanted) -> list[LoadedClass]:
    """Those past the limit, of members by falling score. Wanted classes go before their rivals."""
    adapters = sorted((m for m in members if m.has_adapter), key=lambda m: not wanted(m))
    return adapters[MAX_ADAPTERS:]


def source_patches(member: LoadedClass) -> int:
    """The adapter's input is reduced from the backbone's at this size, whatever `detail` says."""
    return HIGH_DETAIL_PATCHES if member.wants_high_detail else DEFAULT_PATCHES


def run_adapters(
    outputs: Sequence[HeadOutput], inference: Inference, runner: Runner
) -> list[HeadOutput]:
    """The same outputs, but a class with an adapter now has finer logits, mostly the adapter's."""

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
    engine, patches = runner.engine, source_patches(member)
    head = cast(AdapterHead, runner.stage.patch_head(member))
    size = engine.network.geometry.input_size(inference.size, patches // FEWER_PATCHES)
    pixels = resized(Image.fromarray(runner.pixels(inference, patches)), size)
    raw = engine.runtime.run_adapted(pixels, head.adapter)
    tokens = np.concatenate([raw.patches, raw.middle], 2, dtype=np.float32)
    with np.errstate(all="ignore"):  # A class file's weights may overflow. NaN claims nothing.
        logits = head.adapted_logits(tokens.reshape(-1, tokens.shape[2]), *tokens.shape[:2])
    return np.asarray(np.fmin(np.fmax(logits, -MAX_LOGIT), MAX_LOGIT), np.float32)
