"""Running anomaly heads, each on the graph and at the detail that it was calibrated on."""

from typing import cast

import numpy as np

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.predictions import PixelMaps
from everseg_cascade.engine import Engine
from everseg_cascade.heads.anomaly import AnomalyHead, confidence_and_mask
from everseg_cascade.inference import Inference
from everseg_cascade.patch_stage import HostPass, PatchPass
from everseg_cascade.runner import Runner


def reads_merged_graph(member: LoadedClass, head: AnomalyHead, engine: Engine) -> bool:
    """Whether the head is calibrated for the served merged graph. If not, it runs unmerged."""
    is_known = member.file.card.settings.get("merged_graph") == engine.network.export_version
    return is_known and len(head.cuts) == 2 and engine.serving(member.own_patches) is engine.merged


def run_anomaly_head(
    member: LoadedClass, inference: Inference, shared: PatchPass, asked: int, runner: Runner
) -> PixelMaps:
    """Score the photo's patches against the class's anomaly bank, once an inference.

    `shared` is the request's own backbone pass, and `asked` is its number of patches.
    """
    if (key := (member.digest, None)) not in inference.maps:
        engine, patches = runner.engine, member.own_patches
        head = cast(AnomalyHead, runner.stage.patch_head(member))
        is_merged, own = reads_merged_graph(member, head, engine), shared
        if not is_merged and engine.serving(patches) is engine.merged:
            pixels = runner.pixels(inference, patches)
            with inference.timed("backbone"):
                own = HostPass(runner.stage, engine.features_of(pixels, engine.runtime))
        elif patches != asked:
            own = runner.run_at(inference, patches)
        with inference.timed("heads"):
            [distances], cut = own.logits([member]), head.cuts[is_merged]
            confidence, logits = confidence_and_mask(distances.astype(np.float64), cut)
            heat = ((distances - cut.centre) * cut.slope).reshape(own.grid)
        field = logits.reshape(own.grid).astype(np.float16)
        inference.maps[key] = PixelMaps(field, None, 1, float(confidence), None, heat)
    return inference.maps[key]
