"""The cascade as one graph: from an image's bytes to what `segment` and `tags` answer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import FeaturesGraph
from everseg_cascade.graphs import INT32, Graph, Operand, Value
from everseg_cascade.heads.pixel import PixelHead, evidence_graph
from everseg_cascade.masks.fusion import BELOW_ANY_LOGIT, highest_graph
from everseg_cascade.masks.upsample import upsample_graph
from everseg_cascade.networks.geometry import resized_graph
from everseg_cascade.networks.tiles import CELL, grid_graph
from everseg_cascade.networks.unet import unet_graph
from everseg_cascade.taggers.tagging import UNROUTED_WEIGHT
from everseg_cascade.tiling import joined_tokens_graph
from everseg_core.options import DEFAULT_PATCHES, HIGH_DETAIL_PATCHES

BACKBONE = "Backbone"
"""The operator that stands for the backbone's graph. Its attribute `merged` says which one."""

_NOTHING = np.zeros((1, 1, 1, 1), np.float32)
"""The field of a class whose head did not run."""


@dataclass(frozen=True)
class _Verdict:
    confidence: Value
    """If the class is routed."""
    logits: Value
    """(1, 1, rows, columns)"""
    rank: Value | None = None
    """The same. A pixel head ranks by its logits."""


def cascade_graph(
    cascade: Cascade, wanted: Sequence[LoadedClass], *, routes: bool = True, scale: float = 1
) -> Graph:
    """As with `classes=`, the other classes of their layers compete, and are not named.

    Unless it `routes`, the heads of the wanted classes always run, and no others.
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
    return graph


def layers_of(members: Sequence[LoadedClass]) -> list[str]:
    """Those that have a label map, in the order of the graph's."""
    return list(dict.fromkeys(member.layer for member in members if member.has_head))


class _Writer:
    def __init__(
        self, cascade: Cascade, members: list[LoadedClass], routes: bool, scale: float
    ) -> None:
        self._cascade, self._members = cascade, members
        self.graph = Graph()
        self.image = self.graph.input("image").op("Unsqueeze", [0])
        patch = [member for member in members if member.has_head and not member.has_pixel_head]
        self._scores = {
            member: member.file.card.calibration.graph(member.router.graph(self._standard))
            for member in (members if routes or patch else [])
        }
        self._routed = {m: self._scores[m] > m.file.card.threshold for m in members if routes}
        self._verdicts: dict[LoadedClass, _Verdict] = {}
        for is_high in (False, True):
            if sharing := [member for member in patch if member.wants_high_detail == is_high]:
                self._verdicts |= self._patch_verdicts(sharing, is_high)
        by_zoom: dict[float, dict[LoadedClass, PixelHead]] = defaultdict(dict)
        for member in members:
            if member.has_pixel_head and isinstance(head := member.file.head(), PixelHead):
                by_zoom[head.zoom / scale][member] = head
        for zoom, heads in by_zoom.items():
            self._verdicts |= self._pixel_verdicts(heads, zoom)

    def confidence(self, member: LoadedClass) -> Value:
        if not member.has_head:
            return self._scores[member]
        own, routed = self._verdicts[member].confidence, self._routed.get(member)
        return own if routed is None else routed.where(own, self._scores[member] * UNROUTED_WEIGHT)

    def present(self, member: LoadedClass) -> Value:
        cut = (
            member.confidence_threshold(None)
            if member.has_head
            else member.confidence_threshold(None, default=0)
        )
        sure = self.confidence(member) > float(cut)
        return sure & self._routed[member] if self._routed else sure

    def label_map(self, layer: str, wanted: Sequence[LoadedClass]) -> Value:
        """(1, 1, height, width)"""
        rivals = self._rivals(layer)
        offset = float(BELOW_ANY_LOGIT * any(member.has_pixel_head for member in rivals))

        def claimed(member: LoadedClass, labels: Value, best: Value) -> list[Value]:
            verdict = self._verdicts[member]
            logits = upsample_graph(verdict.logits, self.image)
            if len(rivals) == 1:
                return [(logits > 0.0).astype(INT32) * np.int32(member.id), best]
            rank = verdict.rank and upsample_graph(verdict.rank - offset, self.image)
            return highest_graph(
                labels, best, member.id * (member in wanted), logits, rank or logits
            )

        # One cell until a class is present, so that absent ones cost nothing.
        state = [self.graph.value(_NOTHING.astype(np.int32)), self.graph.value(_NOTHING - np.inf)]
        for member in rivals:
            state = self.graph.when(self.present(member), partial(claimed, member, *state), state)
        return state[0].op("Expand", [1, 1, self.image.length(1), self.image.length(2)])

    @cached_property
    def _standard(self) -> FeaturesGraph:
        return self._encode(self._cascade.engine.network.geometry.graph(self.image), merged=True)

    def _encode(self, pixels: Value, *, merged: bool = False) -> FeaturesGraph:
        patches, middle, summary = self.graph.ops(BACKBONE, 3, pixels, merged=merged)
        return FeaturesGraph(patches, middle, summary, self._cascade.engine.reference)

    def _if_routed(
        self,
        members: Sequence[LoadedClass],
        then: Callable[[], Sequence[Value]],
        *otherwise: Operand,
    ) -> list[Value]:
        some = self.graph.value([self._routed[m] for m in members]).any() if self._routed else None
        return self.graph.when(some, then, otherwise)

    def _patch_verdicts(
        self, members: list[LoadedClass], is_high: bool
    ) -> dict[LoadedClass, _Verdict]:
        """Of the classes that read one pass of the backbone."""
        geometry = self._cascade.engine.network.geometry
        patches = HIGH_DETAIL_PATCHES if is_high else DEFAULT_PATCHES

        def contests() -> list[Value]:
            features = (
                self._encode(geometry.graph(self.image, patches)) if is_high else self._standard
            )
            _ = features.affinity, features.neighbours  # Here, so that all the heads share them.
            verdicts: dict[LoadedClass, _Verdict] = {}
            for layer in layers_of(members):
                verdicts |= self._contest(layer, members, features)
            return [part for member in members for part in vars(verdicts[member]).values()]

        absent: list[Operand] = [0.0, _NOTHING, _NOTHING]
        parts = self._if_routed(members, contests, *absent * len(members))
        return {m: _Verdict(*parts[3 * at : 3 * at + 3]) for at, m in enumerate(members)}

    def _rivals(self, layer: str) -> list[LoadedClass]:
        return [member for member in self._members if member.has_head and member.layer == layer]

    def _contest(
        self, layer: str, claimants: list[LoadedClass], features: FeaturesGraph
    ) -> dict[LoadedClass, _Verdict]:
        graph = self.graph
        rivals = self._rivals(layer)
        silent = graph.op("Expand", -1.0, [features.tokens.length(0)])

        def run_head(member: LoadedClass) -> list[Value]:
            head = member.file.head()
            assert not isinstance(head, PixelHead)
            return [head.graph(features)]

        logits = [
            self._if_routed([m], partial(run_head, m), silent)[0] if m in claimants else silent
            for m in rivals
        ]
        support = self._cascade.arbiters[layer].graph(features, [member.id for member in rivals])
        scores = graph.value([self._scores[member] for member in rivals])
        routed = graph.value([self._routed.get(member, np.True_) for member in rivals])
        sure = self._cascade.confidence.graph(scores, graph.value(logits), support, routed)
        shape = (1, 1, *features.grid)
        return {
            m: _Verdict(sure.take(at), logits[at].reshape(*shape), support.take(at).reshape(*shape))
            for at, m in enumerate(rivals)
            if m in claimants
        }

    def _pixel_verdicts(
        self, heads: dict[LoadedClass, PixelHead], zoom: float
    ) -> dict[LoadedClass, _Verdict]:
        """Of the classes at one zoom, which share their tiles."""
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
            return [head.presence.graph(evidence_graph(logits)), logits]

        return {
            m: _Verdict(*self._if_routed([m], partial(run_head, m), 0.0, _NOTHING)) for m in heads
        }
