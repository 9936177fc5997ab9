"""Arbitration: which of a layer's routed classes are present, and who ranks highest where."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from everseg_cascade.classes.arbiter import adapted_support
from everseg_cascade.classes.loaded import LoadedClass, RouterScores
from everseg_cascade.classes.predictions import HeadOutput, Layers, Prediction
from everseg_cascade.inference import Inference, Judgements, Observation
from everseg_cascade.masks.fusion import unarbitrated
from everseg_cascade.masks.upsample import on_grid
from everseg_cascade.ops import Array
from everseg_cascade.patch_stage import PatchPass
from everseg_core.options import Fusion, Options

_PRUNE_FROM = 24
"""With fewer routed classes than this, pruning them saves too little to be worth it."""


@dataclass(frozen=True, eq=False)
class Routing:
    """The routers' results for a photo, and the heads that must run for one answer."""

    inference: Inference
    options: Options
    fusion: Fusion
    patch_pass: PatchPass
    scores: Array
    """(members,): every router's score, from 0 to 1."""
    routed: RouterScores
    """The routed classes, by falling score."""
    left_out: Sequence[LoadedClass]
    """Classes that were routed, then dropped by `max_heads` or the limit on adapters."""
    passes: dict[LoadedClass, PatchPass]
    """The classes whose heads the answer depends on, each with the pass that it reads."""

    def rivals(self, layer: str) -> RouterScores:
        return {m: score for m, score in self.routed.items() if m.has_head and m.layer == layer}


def prune(routing: Routing) -> RouterScores:
    """The classes that are absent whatever their heads say, each with its confidence ceiling.

    A pruned class stays a rival, so no other prediction changes. Layers that run an adapter are not
    pruned, because an adapter's logits change its support.
    """
    if (
        routing.fusion is not Fusion.ARBITER
        or sum(m.has_head for m in routing.routed) < _PRUNE_FROM
    ):
        return {}
    adapted = {member.layer for member in routing.passes if member.has_adapter}
    passes = {
        m: one
        for m, one in routing.passes.items()
        if not (m.looks_at_one_kind or m.layer in adapted)
    }
    with routing.inference.timed("arbitrate"):
        ceilings = {
            (layer, one): one.ceilings(routing.rivals(layer))
            for layer, one in {(member.layer, one) for member, one in passes.items()}
        }
    return {
        member: ceiling
        for member, one in passes.items()
        if (ceiling := ceilings[member.layer, one][member])
        <= member.confidence_threshold(routing.options.min_confidence)
    }


def arbitrate(outputs: Sequence[HeadOutput], routing: Routing) -> Layers:
    """One prediction for each output, by layer. Also sets `routing.inference.observation`."""
    by_layer, asked = defaultdict(list), routing.options.min_confidence
    for output in outputs:
        by_layer[output.member.layer].append(output)
    with routing.inference.timed("arbitrate"):
        layers = [
            _arbitrated(own, routing.rivals(layer), routing)
            if routing.fusion is Fusion.ARBITER
            else unarbitrated(own, routing.fusion, asked)
            for layer, own in by_layer.items()
        ]
    seen = Observation(routing.patch_pass, list(routing.routed), judge(layers, routing), asked)
    routing.inference.observation = seen
    return layers


def judge(layers: Layers, routing: Routing) -> Judgements:
    """Each class's confidence and presence. A class without a head uses its router's score."""
    asked = routing.options.min_confidence
    tagging = {
        member: (score, score > member.confidence_threshold(asked, default=0))
        for member, score in routing.routed.items()
        if not member.has_head
    }
    return tagging | {p.output.member: (p.confidence, p.present) for ps in layers for p in ps}


def _arbitrated(
    outputs: Sequence[HeadOutput], rivals: RouterScores, routing: Routing
) -> list[Prediction]:
    """Score each patch head against its rivals. Pixel and anomaly heads keep their confidence."""
    by_pass: dict[PatchPass, dict[LoadedClass, Array]] = defaultdict(dict)
    for output in outputs:
        if output.maps is None:
            by_pass[routing.passes[output.member]][output.member] = output.logits.ravel()
    for output in (output for output in outputs if output.member.has_adapter):
        for one, logits in by_pass.items():
            logits[output.member] = on_grid(output.logits, one.grid).ravel()
    confidences = {one: one.confidence(rivals, logits) for one, logits in by_pass.items()}
    supports = {one: one.support(rivals) for one in by_pass}
    rows = {member: row for row, member in enumerate(rivals)}

    def prediction(output: HeadOutput) -> Prediction:
        member = output.member
        if output.maps is not None:
            sure, rank = output.maps.confidence, output.logits
        else:
            one = routing.passes[member]
            sure, rank = confidences[one][member], supports[one][rows[member]].reshape(one.grid)
        if member.has_adapter:
            rank = adapted_support(on_grid(rank, output.logits.shape), output.logits)
        present = sure > member.confidence_threshold(routing.options.min_confidence)
        return Prediction(output, sure, present, output.logits, rank)

    return [prediction(output) for output in outputs]
