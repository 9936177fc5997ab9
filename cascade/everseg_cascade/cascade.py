"""The cascade of one release. The service, the API and evaluation all answer through it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.arbiter import Arbiter
from everseg_cascade.classes.claims import Claim, Member, Verdict
from everseg_cascade.classes.names import DEFAULT_LAYER, name_key
from everseg_cascade.classes.presence import Layer
from everseg_cascade.classes.routers import RouterBank
from everseg_cascade.classes.taggers.kbk.tagger import KbkTagger
from everseg_cascade.classes.taggers.tagging import (
    explained,
    judged,
    listed,
    router_heat,
    spellings,
)
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.drawing import label_image
from everseg_cascade.images.photo import Photo, Size
from everseg_cascade.masks.fusion import Fusion, rule_of, unarbitrated
from everseg_cascade.masks.upsample import upsample
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.features import Features
from everseg_cascade.options import Options, SegmentOptions, TagOptions
from everseg_cascade.results import Segment, Segmentation, Tags

Scores = dict[Member, float]

_SCREEN_FROM = 24
"""With fewer routed classes than this, screening them saves too little to be worth it."""


class Cascade:
    def __init__(
        self,
        engine: Engine,
        release: int,
        members: Sequence[Member],
        arbiters: Mapping[str, Arbiter],
        kbk: KbkTagger | None = None,
    ) -> None:
        """`arbiters` has one entry for each layer in which a class has a head."""
        self.engine = engine
        self.release = release
        self.kbk = kbk
        # By name, so that no answer depends on the order in which classes were registered.
        self._by_key = dict(sorted((name_key(member.name), member) for member in members))
        self.members = list(self._by_key.values())
        self._names = {key: member.name for key, member in self._by_key.items()}
        self._routers = RouterBank(
            [member.router for member in self.members],
            [member.file.card.calibration for member in self.members],
        )
        self._layers = {
            layer: Layer([m for m in self.members if m.layer == layer and m.has_head], arbiter)
            for layer, arbiter in arbiters.items()
        }

    def segment(
        self, photo: Photo, options: SegmentOptions, features: Features | None = None
    ) -> Segmentation:
        """Pass `features` where the photo has been through the backbone already."""
        wanted = self._wanted(options.classes, options.layer)
        features = features or self.engine.encode(photo, options.patches)
        routed = self.route(self.score(features), options, options.max_heads)
        claims = self.run_heads(routed, features, self.screen(routed, features, options.fusion))
        verdicts = self.arbitrate(claims, features, options.fusion)
        segments = self.upsample(verdicts, features, photo.size, options.fusion)
        return Segmentation(
            release=self.release,
            width=photo.size.width,
            height=photo.size.height,
            routed=[member.name for member in routed],
            segments=[segment for segment in segments if wanted(segment.label)],
        ).of(photo)

    def tags(self, photo: Photo, options: TagOptions, features: Features | None = None) -> Tags:
        if options.tagger == "kbk":
            return self._kbk_tags(photo, options, features)
        named = self._named(options.classes)
        features = features or self.engine.encode(photo, options.patches)
        scores = self.score(features)
        routed = self.route(scores, options)
        verdicts = self.arbitrate(self.run_heads(routed, features), features, Fusion.ARBITER)
        tags = listed(judged(scores, routed, verdicts), named, options.top_k)
        tags = explained(tags, partial(self._heat, features), features, options)
        return Tags(release=self.release, tags=tags)

    def score(self, features: Features) -> Scores:
        with self.engine.stage("route"):
            return dict(zip(self.members, self._routers.scores(features), strict=True))

    def route(self, scores: Scores, options: Options, max_heads: int | None = None) -> Scores:
        """The classes above their threshold, by falling score."""
        level = options.threshold
        routed = [
            member
            for member, score in scores.items()
            if score > (member.file.card.threshold if level is None else level)
        ]
        routed.sort(key=lambda member: -scores[member])
        heads = [member for member in routed if member.has_head]
        dropped = set() if max_heads is None else set(heads[max_heads:])
        return {member: scores[member] for member in routed if member not in dropped}

    def screen(self, routed: Scores, features: Features, fusion: Fusion) -> set[Member]:
        """The routed classes that the arbiter is bound to refuse, so that their heads can rest."""
        if fusion is not Fusion.ARBITER or len(routed) < _SCREEN_FROM:
            return set()
        with self.engine.stage("arbitrate"):
            return {m for layer in self._layers.values() for m in layer.hopeless(routed, features)}

    def run_heads(
        self, routed: Scores, features: Features, resting: Collection[Member] = ()
    ) -> list[Claim]:
        """A resting class claims no patch, but stays a rival: no other verdict changes."""

        def logits(member: Member) -> Floats:
            if member in resting:
                return np.full(len(features.tokens), -1, np.float32)
            return self.engine.heads.get(member.digest, member.file.head).logits(features)

        with self.engine.stage("heads"):
            return [Claim(m, score, logits(m)) for m, score in routed.items() if m.has_head]

    def arbitrate(
        self, claims: Sequence[Claim], features: Features, fusion: Fusion
    ) -> list[list[Verdict]]:
        """The verdicts of each layer that has a claim."""
        by_layer = defaultdict(list)
        for claim in claims:
            by_layer[claim.member.layer].append(claim)
        with self.engine.stage("arbitrate"):
            if fusion is not Fusion.ARBITER:
                return [unarbitrated(rivals, fusion) for rivals in by_layer.values()]
            return [
                self._layers[layer].arbitrate(rivals, features)
                for layer, rivals in by_layer.items()
            ]

    def upsample(
        self, layers: Sequence[Sequence[Verdict]], features: Features, size: Size, fusion: Fusion
    ) -> list[Segment]:
        """The masks that are left, by falling confidence."""
        segments = []
        with self.engine.stage("upsample"):
            for verdicts in layers:
                present = [verdict for verdict in verdicts if verdict.present]
                masks = upsample(present, features.grid, size, rule_of(fusion))
                segments += [
                    Segment(
                        label=verdict.claim.member.name,
                        id=verdict.claim.member.id,
                        layer=verdict.claim.member.layer,
                        score=verdict.claim.score,
                        confidence=verdict.confidence,
                        area=area,
                        bbox=rle.bbox(),
                        rle=rle,
                    )
                    for verdict, rle in zip(present, masks, strict=True)
                    if (area := rle.area())
                ]
        return sorted(segments, key=lambda segment: -segment.confidence)

    def label_image(self, answer: Segmentation, layer: str | None) -> Image.Image:
        """One layer's label map. Its depth follows the layer's ids, not what this photo holds."""
        layer = layer or DEFAULT_LAYER
        highest_id = max((member.id for member in self._layer_members(layer)), default=0)
        return label_image(answer.label_map(layer), highest_id)

    def _kbk_tags(self, photo: Photo, options: TagOptions, features: Features | None) -> Tags:
        if self.kbk is None:
            raise ParameterError(
                f"release {self.release} has no KBK tagger; `everseg learn --method kbk` makes one",
                code="no_kbk_tagger",
            )
        named = self.kbk.named(options.classes)
        features = features or self.engine.encode(photo, options.patches)
        with self.engine.stage("kbk"):
            return Tags(release=self.release, tags=self.kbk.tags(features, named, options))

    def _heat(self, features: Features, name: str) -> Floats:
        return router_heat(self._by_key[name_key(name)], features)

    def _named(self, classes: Sequence[str]) -> set[str]:
        return spellings(classes, self._names, f"release {self.release}")

    def _layer_members(self, layer: str) -> list[Member]:
        return [member for member in self.members if name_key(member.layer) == name_key(layer)]

    def _wanted(self, classes: Sequence[str], layer: str | None) -> Callable[[str], bool]:
        """Check the names that an answer is to be filtered by, before any work is done."""
        named = self._named(classes)
        in_layer = set() if layer is None else {m.name for m in self._layer_members(layer)}
        if layer is not None and not in_layer:
            message = f"release {self.release} has no layer {layer!r}"
            raise ParameterError(message, code="unknown_layer")
        return lambda name: (not named or name in named) and (not in_layer or name in in_layer)
