"""The cascade as one graph: from an image's bytes to what `segment` and `tags` answer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from everseg_cascade.adapting import MAX_LOGIT
from everseg_cascade.anomalies import reads_merged_graph
from everseg_cascade.calibration import calibrated
from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import adapted_support
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import Features
from everseg_cascade.heads.adapter import RIDGE_SHARE, AdapterHead
from everseg_cascade.heads.anomaly import AnomalyHead, confidence_and_mask
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.masks.fusion import BELOW_ANY_LOGIT
from everseg_cascade.networks.tiles import CELL
from everseg_cascade.patch_stage import router_bank
from everseg_cascade.taggers.tagging import UNROUTED_WEIGHT
from everseg_core.options import DEFAULT_PATCHES, HIGH_DETAIL_PATCHES
from everseg_training.export.graphs import FLOAT, INT32, Graph, Operand, Value
from everseg_training.export.images import (
    backbone_input,
    highest_graph,
    on_grid_graph,
    resized_graph,
    upsample_graph,
)
from everseg_training.export.namespace import features_graph
from everseg_training.export.tiles import (
    evidence_graph,
    grid_graph,
    joined_tokens_graph,
    unet_graph,
)

BACKBONE = "Backbone"
"""A placeholder operator for the backbone's graph. Its attribute `graph` says which one."""

_NOTHING = np.zeros((1, 1, 1, 1), np.float32)
"""The placeholder logits of a class whose head did not run."""


@dataclass(frozen=True)
class _Prediction:
    confidence: Value
    """The class's confidence, valid only if it is routed."""
    logits: Value
    """(1, 1, rows, columns)"""
    rank: Value | None = None
    """(1, 1, rows, columns), or None for a head that ranks by its logits."""


def cascade_graph(
    cascade: Cascade, wanted: Sequence[LoadedClass], *, routes: bool = True, scale: float = 1
) -> Graph:
    """The graph for the `wanted` classes. Others in their layers compete, as with `classes=`.

    If `routes` is false, the wanted classes' heads always run, and no others do.
    """
    layers = layers_of(wanted)
    rivals = [m for m in cascade.members if routes and m.has_head and m.layer in layers]
    writer = _Writer(cascade, list(dict.fromkeys([*wanted, *rivals])), routes, scale)
    graph, image = writer.graph, writer.image
    maps = [writer.label_map(layer, wanted) for layer in layers]
    stack = maps or [graph.op("Expand", np.int32(0), [0, 1, image.length(1), image.length(2)])]
    graph.output("labels", graph.op("Concat", *stack, axis=0).op("Squeeze", [1]))
    graph.output("confidence", [writer.confidence(member) for member in wanted])
    graph.output("present", [writer.present(member) for member in wanted])
    # Only there, because programs written for other files unpack exactly three outputs.
    if any(member.has_anomaly_head for member in wanted):
        graph.output("unchecked", [writer.unchecked(member) for member in wanted])
    return graph


def layers_of(members: Sequence[LoadedClass]) -> list[str]:
    """The layers that have a label map, in the order of the graph's `labels`."""
    return list(dict.fromkeys(member.layer for member in members if member.has_head))


class _Writer:
    def __init__(
        self, cascade: Cascade, members: list[LoadedClass], routes: bool, scale: float
    ) -> None:
        self._cascade, self._members = cascade, members
        self.graph = Graph()
        self.image = self.graph.input("image").op("Unsqueeze", [0])
        patch = [member for member in members if member.has_head and not member.looks_at_one_kind]
        self._scores = self._score(members) if routes or patch else {}
        self._routed = {m: self._scores[m] > m.file.card.threshold for m in members if routes}
        self._adapter_logits = {
            member: self._if_routed([member], partial(self._run_adapter, member), _NOTHING)[0]
            for member in members
            if member.has_adapter
        }
        self._predictions: dict[LoadedClass, _Prediction] = {}
        for is_high in (False, True):
            if sharing := [member for member in patch if member.wants_high_detail == is_high]:
                self._predictions |= self._patch_predictions(sharing, is_high)
        for member in (member for member in members if member.has_anomaly_head):
            self._predictions[member] = self._anomaly_prediction(member)
        by_zoom: dict[float, dict[LoadedClass, PixelHead]] = defaultdict(dict)
        for member in members:
            if member.has_pixel_head and isinstance(head := member.file.head(), PixelHead):
                by_zoom[head.zoom / scale][member] = head
        for zoom, heads in by_zoom.items():
            self._predictions |= self._pixel_predictions(heads, zoom)

    def confidence(self, member: LoadedClass) -> Value:
        if not member.has_head:
            return self._scores[member]
        own, routed = self._predictions[member].confidence, self._routed.get(member)
        return own if routed is None else routed.where(own, self._scores[member] * UNROUTED_WEIGHT)

    def present(self, member: LoadedClass) -> Value:
        threshold = (
            member.confidence_threshold(None)
            if member.has_head
            else member.confidence_threshold(None, default=0)
        )
        sure = self.confidence(member) > float(threshold)
        return sure & self._routed[member] if self._routed else sure

    def unchecked(self, member: LoadedClass) -> Value:
        if self._routed and member.looks_at_one_kind:
            return self._routed[member].op("Not")
        return self.graph.value(np.False_)

    def label_map(self, layer: str, wanted: Sequence[LoadedClass]) -> Value:
        """(1, 1, height, width): the layer's class ids, with 0 for the background."""
        rivals = self._rivals(layer)
        offset = float(BELOW_ANY_LOGIT * any(member.looks_at_one_kind for member in rivals))

        def claimed(member: LoadedClass, labels: Value, best: Value) -> list[Value]:
            prediction = self._predictions[member]
            logits = upsample_graph(prediction.logits, self.image)
            if len(rivals) == 1:
                return [(logits > 0.0).astype(INT32) * np.int32(member.id), best]
            rank = prediction.rank and upsample_graph(prediction.rank - offset, self.image)
            return highest_graph(
                labels, best, member.id * (member in wanted), logits, rank or logits
            )

        # The state is a single cell until a class is present, so absent classes cost nothing.
        state = [self.graph.value(_NOTHING.astype(np.int32)), self.graph.value(_NOTHING - np.inf)]
        for member in rivals:
            state = self.graph.when(self.present(member), partial(claimed, member, *state), state)
        return state[0].op("Expand", [1, 1, self.image.length(1), self.image.length(2)])

    @cached_property
    def _standard(self) -> Features:
        pixels = backbone_input(self._cascade.engine.network.geometry, self.image)
        features = self._encode(pixels, merged=True)
        _ = features.whitened  # Trace it outside any branch, so that all branches can read it.
        return features

    def _score(self, members: list[LoadedClass]) -> dict[LoadedClass, Value]:
        routers = router_bank(members, exact=False)
        centre, slope = (one.astype(np.float32) for one in (routers.centre, routers.slope))
        scores = replace(routers, centre=centre, slope=slope).scores(self._standard)
        return {member: scores[row] for row, member in enumerate(members)}

    def _encode(self, pixels: Value, *, merged: bool = False) -> Features:
        kind = "merged" if merged else "exact"
        patches, middle, summary = self.graph.ops(BACKBONE, 3, pixels, graph=kind)
        return features_graph(patches, middle, summary, self._cascade.engine.reference)

    def _if_routed(
        self,
        members: Sequence[LoadedClass],
        then: Callable[[], Sequence[Value]],
        *otherwise: Operand,
    ) -> list[Value]:
        some = self.graph.value([self._routed[m] for m in members]).any() if self._routed else None
        return self.graph.when(some, then, otherwise)

    def _patch_predictions(
        self, members: list[LoadedClass], is_high: bool
    ) -> dict[LoadedClass, _Prediction]:
        """Predictions for the classes that share one pass of the backbone."""
        geometry = self._cascade.engine.network.geometry
        patches = HIGH_DETAIL_PATCHES if is_high else DEFAULT_PATCHES

        def arbitrated() -> list[Value]:
            features = (
                self._encode(backbone_input(geometry, self.image, patches))
                if is_high
                else self._standard
            )
            _ = features.affinity, features.neighbour_weights  # Trace once, for all heads to share.
            predictions: dict[LoadedClass, _Prediction] = {}
            for layer in layers_of(members):
                predictions |= self._arbitrate(layer, members, features)
            return [part for member in members for part in vars(predictions[member]).values()]

        absent: list[Operand] = [0.0, _NOTHING, _NOTHING]
        parts = self._if_routed(members, arbitrated, *absent * len(members))
        return {m: _Prediction(*parts[3 * at : 3 * at + 3]) for at, m in enumerate(members)}

    def _rivals(self, layer: str) -> list[LoadedClass]:
        return [member for member in self._members if member.has_head and member.layer == layer]

    def _arbitrate(
        self, layer: str, claimants: list[LoadedClass], features: Features
    ) -> dict[LoadedClass, _Prediction]:
        graph = self.graph
        rivals = self._rivals(layer)
        silent = graph.op("Expand", -1.0, [features.tokens.length(0)])

        shape = (1, 1, *features.grid)

        def run_head(member: LoadedClass) -> list[Value]:
            head = member.file.head()
            assert not isinstance(head, PixelHead)
            return [head.logits(features)]

        logits = [
            self._if_routed([m], partial(run_head, m), silent)[0] if m in claimants else silent
            for m in rivals
        ]
        fields = [one.reshape(*shape) for one in logits]
        support = self._cascade.stage.discriminants(rivals).support(features)
        rows = [support.take(at) for at in range(len(rivals))]
        ranks = [row.reshape(*shape) for row in rows]
        for at, member in enumerate(rivals):
            if member.has_adapter:
                fields[at] = self._adapted(member, fields[at] if member in claimants else None)
                logits[at] = on_grid_graph(fields[at], ranks[at]).reshape(-1)
                rows[at] = adapted_support(rows[at], logits[at])
                ranks[at] = adapted_support(on_grid_graph(ranks[at], fields[at]), fields[at])
        scores = graph.value([self._scores[member] for member in rivals])
        routed = graph.value([self._routed.get(member, np.True_) for member in rivals])
        competing = routed.astype(FLOAT).reshape(1, -1)
        stacked = graph.value(logits), graph.value(rows)
        sure = self._cascade.confidence.confidence(scores, *stacked, competing)
        return {
            m: _Prediction(sure.take(at), fields[at], ranks[at])
            for at, m in enumerate(rivals)
            if m in claimants
        }

    def _adapted(self, member: LoadedClass, ridge: Value | None) -> Value:
        """Mirrors `run_adapters`. A class on the other pass competes without its ridge head."""
        own = self._adapter_logits[member]
        return own if ridge is None else own + RIDGE_SHARE * on_grid_graph(ridge, own)

    def _run_adapter(self, member: LoadedClass) -> list[Value]:
        head, geometry = member.file.head(), self._cascade.engine.network.geometry
        assert isinstance(head, AdapterHead)
        pixels = backbone_input(geometry, self.image, member.own_patches)
        inputs = pixels, *head.adapter.arrays.values()
        patches, middle, _ = self.graph.ops(BACKBONE, 3, *inputs, graph="adapted")
        tokens = patches.op("Concat", middle, axis=3).op("Flatten", axis=3).astype(FLOAT)
        logits = head.adapted_logits(tokens, patches.length(1), patches.length(2))
        return [logits.op("Clip", -MAX_LOGIT, MAX_LOGIT).op("Unsqueeze", [0, 1])]

    def _anomaly_prediction(self, member: LoadedClass) -> _Prediction:
        head, engine, patches = member.file.head(), self._cascade.engine, member.own_patches
        assert isinstance(head, AnomalyHead)
        is_merged = reads_merged_graph(member, head, engine)
        is_shared = patches == DEFAULT_PATCHES and (is_merged or engine.merged is None)
        shared = self._standard if is_shared else None

        def run_head() -> list[Value]:
            pixels = partial(backbone_input, engine.network.geometry, self.image, patches)
            features = shared or self._encode(pixels(), merged=is_merged)
            sure, logits = confidence_and_mask(head.logits(features), head.cuts[is_merged])
            return [sure, logits.reshape(1, 1, *features.grid)]

        return _Prediction(*self._if_routed([member], run_head, 0.0, _NOTHING))

    def _pixel_predictions(
        self, heads: dict[LoadedClass, PixelHead], zoom: float
    ) -> dict[LoadedClass, _Prediction]:
        """Predictions for the classes at one zoom, which share their tiles."""
        grid, stride = grid_graph(self.image, zoom), self._cascade.engine.network.stride
        tokens: dict[LoadedClass, Value] = {}
        if readers := {member: head for member, head in heads.items() if head.has_tokens}:
            join = partial(
                joined_tokens_graph, [*readers.values()], self.image, grid, stride, self._encode
            )
            joined = self._if_routed([*readers], join, *[_NOTHING] * len(readers))
            tokens = dict(zip(readers, joined, strict=True))

        def run_head(member: LoadedClass) -> list[Value]:
            head = heads[member]
            pixels = resized_graph(self.image, grid[0] * CELL, grid[1] * CELL, "cubic")
            logits, _ = unet_graph(head.weights, pixels, tokens.get(member, 0.0))
            sure = calibrated(evidence_graph(logits), head.presence.centre, head.presence.slope)
            return [sure, logits]

        return {
            m: _Prediction(*self._if_routed([m], partial(run_head, m), 0.0, _NOTHING))
            for m in heads
        }
