"""The cascade of one release. The service, the API and evaluation all answer through it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from PIL import Image

from everseg_cascade.arbiter import Arbiter
from everseg_cascade.claims import Claim, Member, Verdict
from everseg_cascade.drawing import label_image
from everseg_cascade.engine import Engine
from everseg_cascade.errors import ParameterError
from everseg_cascade.fusion import Fusion, rule_of, unarbitrated
from everseg_cascade.images import Photo, Size
from everseg_cascade.names import DEFAULT_LAYER, name_key
from everseg_cascade.options import Options, SegmentOptions, TagOptions
from everseg_cascade.presence import Layer
from everseg_cascade.results import Segment, Segmentation, Tag, Tags
from everseg_cascade.routers import RouterBank
from everseg_cascade.upsample import upsample
from everseg_cascade.view import View

Scores = dict[Member, float]

# No head vouches for an unrouted class, so it ranks below those that were heard.
_UNROUTED_WEIGHT = 0.01


class Cascade:
    def __init__(
        self,
        engine: Engine,
        release: int,
        members: Sequence[Member],
        arbiters: Mapping[str, Arbiter],
    ) -> None:
        """`arbiters` has one entry for each layer in which a class has a head."""
        self.engine = engine
        self.release = release
        # By name, so that no answer depends on the order in which classes were registered.
        self._by_key = dict(sorted((name_key(member.name), member) for member in members))
        self.members = list(self._by_key.values())
        self._routers = RouterBank(
            [member.router for member in self.members],
            [member.file.card.calibration for member in self.members],
        )
        self._layers = {
            layer: Layer([m for m in self.members if m.layer == layer and m.has_head], arbiter)
            for layer, arbiter in arbiters.items()
        }

    def segment(
        self, photo: Photo, options: SegmentOptions, view: View | None = None
    ) -> Segmentation:
        """Pass `view` where the photo has been through the backbone already."""
        wanted = self._wanted(options.classes, options.layer)
        view = view or self.engine.look(photo, options.patches)
        routed = self.route(self.score(view), options, options.max_heads)
        claims = self.run_heads(routed, view)
        verdicts = self.arbitrate(claims, view, options.fusion)
        segments = self.upsample(verdicts, view, photo.size, options.fusion)
        return Segmentation(
            release=self.release,
            width=photo.size.width,
            height=photo.size.height,
            routed=[member.name for member in routed],
            segments=[segment for segment in segments if wanted(segment.label)],
        ).of(photo)

    def tags(self, photo: Photo, options: TagOptions, view: View | None = None) -> Tags:
        wanted = self._wanted(options.classes)
        view = view or self.engine.look(photo, options.patches)
        scores = self.score(view)
        routed = self.route(scores, options)
        verdicts = self.arbitrate(self.run_heads(routed, view), view, Fusion.ARBITER)
        tags = [tag for tag in _tags(scores, routed, verdicts) if wanted(tag.label)]
        if options.top_k is None and not options.classes:
            tags = [tag for tag in tags if tag.present]
        return Tags(release=self.release, tags=tags[: options.top_k])

    def score(self, view: View) -> Scores:
        with self.engine.stage("route"):
            return dict(zip(self.members, self._routers.scores(view), strict=True))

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

    def run_heads(self, routed: Scores, view: View) -> list[Claim]:
        with self.engine.stage("heads"):
            return [
                Claim(m, score, self.engine.heads.get(m.digest, m.file.head).logits(view))
                for m, score in routed.items()
                if m.has_head
            ]

    def arbitrate(self, claims: Sequence[Claim], view: View, fusion: Fusion) -> list[list[Verdict]]:
        """The verdicts of each layer that has a claim."""
        by_layer = defaultdict(list)
        for claim in claims:
            by_layer[claim.member.layer].append(claim)
        with self.engine.stage("arbitrate"):
            if fusion is not Fusion.ARBITER:
                return [unarbitrated(rivals, fusion) for rivals in by_layer.values()]
            return [
                self._layers[layer].arbitrate(rivals, view) for layer, rivals in by_layer.items()
            ]

    def upsample(
        self, layers: Sequence[Sequence[Verdict]], view: View, size: Size, fusion: Fusion
    ) -> list[Segment]:
        """The masks that are left, by falling confidence."""
        segments = []
        with self.engine.stage("upsample"):
            for verdicts in layers:
                present = [verdict for verdict in verdicts if verdict.present]
                masks = upsample(present, view.grid, size, rule_of(fusion))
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

    def _layer_members(self, layer: str) -> list[Member]:
        return [member for member in self.members if name_key(member.layer) == name_key(layer)]

    def _wanted(self, classes: Sequence[str], layer: str | None = None) -> Callable[[str], bool]:
        """Check the names that an answer is to be filtered by, before any work is done."""
        for name in classes:
            if name_key(name) not in self._by_key:
                message = f"release {self.release} has no class {name!r}"
                raise ParameterError(message, code="unknown_class")
        named = {self._by_key[name_key(name)].name for name in classes}
        in_layer = set() if layer is None else {m.name for m in self._layer_members(layer)}
        if layer is not None and not in_layer:
            message = f"release {self.release} has no layer {layer!r}"
            raise ParameterError(message, code="unknown_layer")
        return lambda name: (not named or name in named) and (not in_layer or name in in_layer)


def _tags(scores: Scores, routed: Scores, layers: Sequence[Sequence[Verdict]]) -> list[Tag]:
    """Every class, by falling confidence."""
    verdicts = {verdict.claim.member: verdict for layer in layers for verdict in layer}
    tags = []
    for member, score in scores.items():
        if member in verdicts:
            confidence, present = verdicts[member].confidence, verdicts[member].present
        elif member.has_head:
            confidence, present = score * _UNROUTED_WEIGHT, False
        else:
            confidence, present = score, member in routed
        tags.append(Tag(label=member.name, score=score, confidence=confidence, present=present))
    return sorted(tags, key=lambda tag: -tag.confidence)
