"""The cascade of one release. The service, the API and evaluation all answer through it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image

from everseg_cascade.acquisition import appraise
from everseg_cascade.classes.arbiter import Arbiter, sort_key
from everseg_cascade.classes.confidence import ConfidenceWeights, Contest
from everseg_cascade.classes.loaded import HeadOutput, LoadedClass, Passes, Prediction, Scores
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.masks.fusion import ranks_of, rule_of, unarbitrated
from everseg_cascade.masks.upsample import upsample
from everseg_cascade.networks.refiner import Decoders, Refiner
from everseg_cascade.networks.refiner_files import no_refiner
from everseg_cascade.observing import OBSERVATION
from everseg_cascade.routers import RouterBank
from everseg_cascade.taggers import Tagger
from everseg_cascade.taggers.tagging import (
    explained,
    judged,
    listed,
    peak_heat,
    router_heat,
    spellings,
    tags_of,
)
from everseg_core.answers import (
    Instances,
    MaskAnswer,
    PromptedMasks,
    Segment,
    Segmentation,
    Tag,
    Tags,
)
from everseg_core.arrays import Floats
from everseg_core.drawing.pictures import label_image
from everseg_core.errors import ParameterError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.names import DEFAULT_LAYER, name_key
from everseg_core.options import (
    Detail,
    Fusion,
    InstanceOptions,
    Options,
    PromptOptions,
    SegmentOptions,
    TagOptions,
)
from everseg_core.suggestions import AcquisitionScore

if TYPE_CHECKING:
    from everseg_cascade.objects.listing import Found

Layers = Sequence[Sequence[Prediction]]

_PRUNE_FROM = 24
"""With fewer routed classes than this, pruning them saves too little to be worth it."""


class Cascade:
    """`segment`, `instances` and `tags` take a photo, and each has a twin that takes features.

    What only the refiner needs is imported with its first use, so other requests pay nothing.
    """

    def __init__(
        self,
        engine: Engine,
        release: int,
        members: Sequence[LoadedClass],
        arbiters: Mapping[str, Arbiter],
        confidence: ConfidenceWeights,
        taggers: Mapping[str, Tagger] | None = None,
        refiner: Refiner | None = None,
        ranker: SharedRanker | None = None,
    ) -> None:
        """`arbiters` has one entry for each layer in which a class has a head."""
        self.engine = engine
        self.release = release
        self.confidence = confidence
        self.taggers = taggers or {}
        self.refiner, self.ranker = refiner, ranker
        self.arbiters = arbiters
        # So that no answer depends on the order in which classes were registered, or on a rename.
        self.members = sorted(members, key=lambda member: sort_key(member.file))
        self._by_key = {name_key(member.name): member for member in self.members}
        self._names = {key: member.name for key, member in self._by_key.items()}
        self._routers = RouterBank(
            [member.router for member in self.members],
            [member.file.card.calibration for member in self.members],
        )

    def segment(self, photo: Photo, options: SegmentOptions) -> Segmentation:
        self.check(options)
        features = self.engine.encode(photo, options.patches)
        return self.segment_features(features, photo, options).of(photo)

    def segment_features(
        self,
        features: Features,
        photo: Photo | Size,
        options: SegmentOptions,
        scores: Scores | None = None,
    ) -> Segmentation:
        """A size will do unless refined or measured. `scores` stand in for the routers'."""
        size = photo.size if isinstance(photo, Photo) else photo
        routed, layers = self._present(features, options, scores)
        if options.refine and self.refiner is not None:
            assert isinstance(photo, Photo)
            layers = self.refine(layers, photo, options.fusion)
        segments = self.upsample(layers, size, options.fusion)
        wanted = self._wanted(options.classes, options.layer)
        segments = [segment for segment in segments if wanted(segment.label)]
        if options.measures or any(member.least_area(options.min_area) for member in routed):
            from everseg_cascade.objects.listing import list_segments

            segments = list_segments(segments, {m.name: m for m in routed}, photo, options)
        cut_short = [v.claim.member for verdicts in layers for v in verdicts if v.truncated]
        cut_short += self._left_out(routed, features, options)
        return Segmentation(
            release=self.release,
            width=size.width,
            height=size.height,
            truncated=sorted(member.name for member in cut_short if wanted(member.name)),
            routed=[member.name for member in routed],
            segments=segments,
        )

    def instances(self, photo: Photo, options: InstanceOptions) -> Instances:
        self.check(options)
        features = self.engine.encode(photo, options.patches)
        return self.instance_features(features, photo, options).of(photo)

    def instance_features(
        self, features: Features, photo: Photo, options: InstanceOptions
    ) -> Instances:
        from everseg_cascade.objects.listing import list_objects

        found = self.find_objects(features, photo, options)
        answer = list_objects(found, photo, options, self.release)
        if observation := OBSERVATION.get():
            observation.counts = answer.counts
        return answer

    def find_objects(
        self, features: Features, photo: Photo, options: InstanceOptions
    ) -> list["Found"]:
        """Of each class, before any cut. Evaluation lists them twice, by different cuts."""
        from everseg_cascade.objects.listing import Found

        asked = SegmentOptions.among(dict(options, min_confidence=None))
        routed, layers = self._present(features, asked)
        found = [Found(member, [], True) for member in self._left_out(routed, features, asked)]
        with self.engine.stage("instances"):
            found += self.propose(layers, photo, options)
            found += self.group(layers, photo.size, options)
        return found

    def prompt(self, photo: Photo, options: PromptOptions) -> PromptedMasks:
        from everseg_cascade.objects.prompting import answer_prompt

        with self.engine.stage("prompt"):
            masks = answer_prompt(options, self._decoder(photo))
        return PromptedMasks(release=self.release, masks=masks)

    def check(self, options: SegmentOptions | InstanceOptions) -> None:
        """Refuse, before any work, what this release cannot answer."""
        wanted = self._wanted(options.classes, options.layer)
        if self.refiner is None and (isinstance(options, InstanceOptions) or options.refine):
            heads = [m.has_pixel_head for m in self.members if m.has_head and wanted(m.name)]
            if not any(heads) or not (isinstance(options, InstanceOptions) or all(heads)):
                raise no_refiner(self.release)

    def tags(self, photo: Photo, options: TagOptions) -> Tags:
        self._named_tags(options)  # a wrong name is refused before any work
        return self.tag_features(self.engine.encode(photo, options.patches), options)

    def tag_features(self, features: Features, options: TagOptions) -> Tags:
        named = self._named_tags(options)
        if options.tagger == "default":
            tags = self._class_tags(features, named, options)
        else:
            with self.engine.stage(options.tagger):
                tags = self.tagger(options.tagger).tags(features, named, options)
        return Tags(release=self.release, tags=tags)

    def appraise(
        self, features: Features, names: Sequence[str], detail: Detail | None = None
    ) -> dict[str, AcquisitionScore]:
        """By each class's own spelling."""
        named = self._named(names)
        return {
            tag.label: appraise(self._by_key[name_key(tag.label)], tag, features, self.release)
            for tag in self.tag_features(
                features, TagOptions(classes=(*named,), detail=detail)
            ).tags
            if tag.label in named
        }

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

    def passes(
        self, members: Iterable[LoadedClass], features: Features, options: Options
    ) -> Passes:
        """What each one's head reads. The finer pass runs only if one of them needs it."""
        return {
            member: self.engine.finer(features)
            if member.wants_high_detail and options.detail is None
            else features
            for member in members
            if member.has_head
        }

    def contests(self, routed: Scores, passes: Passes, fusion: Fusion) -> dict[str, Contest]:
        """By layer: what its arbiter makes of its routed classes. None without arbitration."""
        rivals: dict[str, Scores] = defaultdict(dict)
        for member, score in routed.items():
            if member.has_head and fusion is Fusion.ARBITER:
                rivals[member.layer][member] = score
        if not rivals or not passes:
            return {}
        with self.engine.stage("arbitrate"), next(iter(passes.values())).preparing_for_heads():
            return {
                layer: Contest(scores, self.arbiters[layer], self.confidence, passes)
                for layer, scores in rivals.items()
            }

    def prune(self, contests: Mapping[str, Contest], options: Options) -> dict[LoadedClass, float]:
        """The classes that are absent whatever their heads say, with their highest confidence."""
        if sum(len(contest.scores) for contest in contests.values()) < _PRUNE_FROM:
            return {}
        with self.engine.stage("arbitrate"):
            return {
                member: ceiling
                for contest in contests.values()
                for member, ceiling in contest.ceilings().items()
                if ceiling <= member.confidence_threshold(options.min_confidence)
            }

    def run_heads(
        self, routed: Scores, passes: Passes, pruned: Collection[LoadedClass] = ()
    ) -> list[HeadOutput]:
        """A pruned class makes no claim, but stays a rival: no other verdict changes."""

        def claim(member: LoadedClass, features: Features) -> HeadOutput:
            if member.digest not in features.logits:
                head = self.engine.heads.get(member.digest, member.file.head)
                assert not isinstance(head, PixelHead)
                features.logits[member.digest] = head.logits(features)
            return HeadOutput(
                member, routed[member], features.logits[member.digest].reshape(features.grid)
            )

        with self.engine.stage("heads"):
            return [
                claim(m, one) for m, one in passes.items() if not (m.has_pixel_head or m in pruned)
            ]

    def run_tiles(
        self, routed: Scores, passes: Passes, features: Features, options: Options
    ) -> list[HeadOutput]:
        """The claims of the pixel heads."""
        keys = {m: (m.digest, options.scale) for m in passes if m.has_pixel_head}
        heads = {
            member: head
            for member, key in keys.items()
            if key not in features.maps
            and isinstance(
                head := self.engine.heads.get(member.digest, member.file.head), PixelHead
            )
        }
        if heads:
            from everseg_cascade.tiling import run_pixel_heads

            with self.engine.stage("tiles"):
                found = run_pixel_heads(heads, features, options, self.engine)
            features.maps |= {keys[member]: maps for member, maps in found.items()}
        ran = {member: features.maps[key] for member, key in keys.items() if key in features.maps}
        return [
            HeadOutput(member, routed[member], maps.logits, maps) for member, maps in ran.items()
        ]

    def arbitrate(
        self,
        claims: Sequence[HeadOutput],
        contests: Mapping[str, Contest],
        options: Options,
        fusion: Fusion,
    ) -> list[list[Prediction]]:
        """The verdicts of each layer that has a claim."""
        by_layer = defaultdict(list)
        for claim in claims:
            by_layer[claim.member.layer].append(claim)
        cut = options.min_confidence
        with self.engine.stage("arbitrate"):
            if fusion is not Fusion.ARBITER:
                return [unarbitrated(rivals, fusion, cut) for rivals in by_layer.values()]
            return [contests[layer].verdicts(rivals, cut) for layer, rivals in by_layer.items()]

    def refine(self, layers: Layers, photo: Photo, fusion: Fusion) -> list[list[Prediction]]:
        from everseg_cascade.masks.refinement import refine_layer

        decoder = self._decoder(photo)
        with self.engine.stage("refine"):
            return [
                refine_layer([v for v in verdicts if not v.claim.maps], fusion, decoder)
                + [v for v in verdicts if v.claim.maps]
                for verdicts in layers
            ]

    def propose(self, layers: Layers, photo: Photo, options: InstanceOptions) -> list["Found"]:
        """The objects of patch heads, by the refiner."""
        from everseg_cascade.masks.refinement import held_logits
        from everseg_cascade.objects.instances import find_instances

        if self.refiner is None or self.ranker is None:
            return []
        decoder, wanted = self._decoder(photo), self._wanted(options.classes, options.layer)
        return [
            find_instances(verdict, logits, decoder, self.ranker)
            for rivals in ([v for v in verdicts if not v.claim.maps] for verdicts in layers)
            for verdict, logits in zip(rivals, held_logits(rivals, Fusion.ARBITER), strict=True)
            if wanted(verdict.claim.member.name)
        ]

    def group(self, layers: Layers, size: Size, options: InstanceOptions) -> list["Found"]:
        """The objects of pixel heads and, where there is no refiner, the parts of the others."""
        from everseg_cascade.objects.grouping import group

        wanted = self._wanted(options.classes, options.layer)
        return [
            group(verdict, mask)
            for rivals in ([v for v in vs if v.claim.maps or not self.refiner] for vs in layers)
            for verdict, mask in zip(rivals, _masks(rivals, size, Fusion.ARBITER), strict=True)
            if wanted(verdict.claim.member.name)
        ]

    def upsample(self, layers: Layers, size: Size, fusion: Fusion) -> list[Segment]:
        """The masks that are left, by falling confidence."""
        segments = []
        with self.engine.stage("upsample"):
            for present in layers:
                segments += [
                    Segment(
                        label=verdict.claim.member.name,
                        id=verdict.claim.member.id,
                        layer=verdict.claim.member.layer,
                        score=verdict.claim.score,
                        confidence=verdict.confidence,
                        scale=verdict.claim.maps.scale if verdict.claim.maps else None,
                        area=area,
                        bbox=rle.bbox(),
                        rle=rle,
                    )
                    for verdict, rle in zip(present, _masks(present, size, fusion), strict=True)
                    if (area := rle.area())
                ]
        return sorted(segments, key=lambda segment: -segment.confidence)

    def label_image(self, answer: MaskAnswer, layer: str | None) -> Image.Image:
        """One layer's label map. Its depth follows the layer's ids, not what this photo holds."""
        layer = layer or DEFAULT_LAYER
        highest_id = max((member.id for member in self._layer_members(layer)), default=0)
        return label_image(answer.label_map(layer), highest_id)

    def tagger(self, kind: str) -> Tagger:
        if kind not in self.taggers:
            raise ParameterError(
                f"release {self.release} has no {kind.upper()} tagger; "
                f"`everseg learn --method {kind}` makes one",
                code=f"no_{kind}_tagger",
            )
        return self.taggers[kind]

    def _present(
        self, features: Features, options: SegmentOptions, scores: Scores | None = None
    ) -> tuple[Scores, list[list[Prediction]]]:
        """The routed classes and, by layer, those present that the answer depends on."""
        wanted, layers = self._wanted(options.classes, options.layer), []
        routed = self.route(scores or self.score(features), options, options.max_heads)
        passes = self.passes(_bearing_on(wanted, routed, options.fusion), features, options)
        contests = self.contests(routed, passes, options.fusion)
        claims = self.run_heads(routed, passes, self.prune(contests, options))
        claims += self.run_tiles(routed, passes, features, options)
        arbitrated = self.arbitrate(claims, contests, options, options.fusion)
        _judged(features, routed, arbitrated, options)
        for verdicts in arbitrated:
            present = [verdict for verdict in verdicts if verdict.present]
            if any(wanted(verdict.claim.member.name) for verdict in present):
                layers.append(present)
        return routed, layers

    def _left_out(
        self, routed: Scores, features: Features, options: SegmentOptions
    ) -> list[LoadedClass]:
        """The wanted classes that would have been routed but for `max_heads`."""
        if options.max_heads is None:
            return []
        wanted = self._wanted(options.classes, options.layer)
        every = self.route(self.score(features), options)
        return [member for member in every if member not in routed and wanted(member.name)]

    def _decoder(self, photo: Photo) -> Decoders:
        if self.refiner is None:
            raise no_refiner(self.release)
        return Decoders(self.refiner, photo)

    def _class_tags(self, features: Features, named: set[str], options: TagOptions) -> list[Tag]:
        scores = self.score(features)
        routed = self.route(scores, options)
        passes = self.passes((m for m in routed if not named or m.name in named), features, options)
        contests = self.contests(routed, passes, Fusion.ARBITER)
        pruned = {m: at for m, at in self.prune(contests, options).items() if m.name not in named}
        while True:
            claims = self.run_heads(routed, passes, pruned)
            claims += self.run_tiles(routed, passes, features, options)
            verdicts = self.arbitrate(claims, contests, options, Fusion.ARBITER)
            judgements = _judged(features, routed, verdicts, options)
            # A pruned class ranks by its ceiling. If that gets it listed, its head must run.
            judgements |= {member: (ceiling, False) for member, ceiling in pruned.items()}
            tags = listed(tags_of(scores, judgements, named, options.top_k), named, options.top_k)
            if not (doubtful := pruned.keys() & {self._by_key[name_key(t.label)] for t in tags}):
                return explained(tags, partial(self._heat, features, options), features, options)
            pruned = {member: at for member, at in pruned.items() if member not in doubtful}

    def _heat(self, features: Features, options: Options, name: str) -> Floats:
        member = self._by_key[name_key(name)]
        if maps := features.maps.get((member.digest, options.scale)):
            return peak_heat(maps.logits, features.grid)
        return router_heat(member, features)

    def _named(self, classes: Sequence[str]) -> set[str]:
        return spellings(classes, self._names, f"release {self.release}")

    def _named_tags(self, options: TagOptions) -> set[str]:
        if options.tagger == "default":
            return self._named(options.classes)
        known = {name_key(name): name for name in self.tagger(options.tagger).classes}
        return spellings(options.classes, known, f"the {options.tagger.upper()} tagger")

    def _layer_members(self, layer: str) -> list[LoadedClass]:
        return [member for member in self.members if name_key(member.layer) == name_key(layer)]

    def _wanted(self, classes: Sequence[str], layer: str | None) -> Callable[[str], bool]:
        """Check the names that an answer is to be filtered by."""
        named = self._named(classes)
        in_layer = set() if layer is None else {m.name for m in self._layer_members(layer)}
        if layer is not None and not in_layer:
            message = f"release {self.release} has no layer {layer!r}"
            raise ParameterError(message, code="unknown_layer")
        return lambda name: (not named or name in named) and (not in_layer or name in in_layer)


def _judged(
    features: Features, routed: Scores, layers: Layers, options: Options
) -> dict[LoadedClass, tuple[float, bool]]:
    """As `judged`, and noted for whoever is observing."""
    judgements = judged(routed, layers, options.min_confidence)
    if observation := OBSERVATION.get():
        observation.note(features, routed, judgements, options.min_confidence)
    return judgements


def _masks(verdicts: Sequence[Prediction], size: Size, fusion: Fusion) -> list[Rle]:
    logits = [verdict.logits for verdict in verdicts]
    return upsample(logits, ranks_of(verdicts, fusion), size, rule_of(fusion))


def _bearing_on(wanted: Callable[[str], bool], routed: Scores, fusion: Fusion) -> list[LoadedClass]:
    """The routed classes that are wanted, and those that could take pixels from them."""
    asked = [member for member in routed if wanted(member.name)]
    layers = {member.layer for member in asked if member.has_head}
    return asked if fusion is Fusion.NONE else [m for m in routed if m.layer in layers]
