"""The cascade of one release. The service, the API and evaluation all answer through it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from everseg_cascade.acquisition import acquisition_score
from everseg_cascade.adapting import excess_adapters, run_adapters
from everseg_cascade.anomalies import run_anomaly_head
from everseg_cascade.arbitration import Routing, arbitrate, judge, prune
from everseg_cascade.classes.arbiter import Arbiter, sort_key
from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.classes.loaded import LoadedClass, Wanted
from everseg_cascade.classes.predictions import HeadOutput, Layers
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_cascade.masks.refinement import refine
from everseg_cascade.masks.segments import fuse
from everseg_cascade.networks.refiner import Decoders, Refiner
from everseg_cascade.networks.refiner_files import no_refiner
from everseg_cascade.objects.finding import find_doubtful, find_objects
from everseg_cascade.objects.listing import Found, list_objects, list_segments, unit_of
from everseg_cascade.objects.prompting import answer_prompt
from everseg_cascade.ops import Array
from everseg_cascade.patch_stage import PatchPass, PatchStage
from everseg_cascade.runner import Runner
from everseg_cascade.taggers import Tagger
from everseg_cascade.taggers.tagging import (
    explained,
    listed,
    peak_heat,
    router_heat,
    spellings,
    tags_of,
)
from everseg_cascade.tiling import run_pixel_heads
from everseg_core.answers import Instances, MaskAnswer, PromptedMasks, Segmentation, Tag, Tags
from everseg_core.arrays import Floats
from everseg_core.drawing.pictures import label_image
from everseg_core.errors import ParameterError
from everseg_core.media.bands import Channel
from everseg_core.media.photo import Photo
from everseg_core.names import DEFAULT_LAYER, name_key
from everseg_core.options import (
    HIGH_DETAIL_PATCHES,
    Detail,
    Fusion,
    InstanceOptions,
    Options,
    PromptOptions,
    SegmentOptions,
    TagOptions,
)
from everseg_core.suggestions import AcquisitionScore


class Cascade:
    """Each method takes a photo, or an `Inference` to share work among answers about one photo."""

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
        self.release = release
        self.confidence = confidence
        self.taggers = taggers or {}
        self.refiner, self.ranker = refiner, ranker
        # Sorted, so that no answer depends on the order of registration or on a rename.
        self.members = sorted(members, key=lambda member: sort_key(member.file))
        self._by_key = {name_key(member.name): member for member in self.members}
        self._names = {key: member.name for key, member in self._by_key.items()}
        self._of_one_kind = [member for member in self.members if member.looks_at_one_kind]
        self._with_channels = [member for member in self.members if member.file.card.channels]
        self.stage = PatchStage(self.members, arbiters, confidence, engine.reference, engine.heads)
        self.runner = _open_runner(engine, self.stage)

    @property
    def engine(self) -> Engine:
        return self.runner.engine

    def segment(
        self, photo: Photo | Inference, options: SegmentOptions, scores: Array | None = None
    ) -> Segmentation:
        """Segment a photo. If given, `scores`, (members,), replace the routers' scores."""
        inference, wanted = Inference.of(photo), self.check(options)
        routing = self.route(inference, options, wanted, options.fusion, options.max_heads, scores)
        outputs = self.run_patch_heads(routing, prune(routing)) + self.run_kind_heads(routing)
        layers = _present(arbitrate(outputs, routing), wanted)
        if options.refine and self.refiner is not None:
            layers = refine(layers, options.fusion, self._decoders(inference), inference)
        segments = fuse(layers, options.fusion, wanted, inference)
        cut_short = [p.output.member for layer in layers for p in layer if p.truncated]
        return Segmentation(
            release=self.release,
            width=inference.size.width,
            height=inference.size.height,
            truncated=sorted(m.name for m in (*cut_short, *routing.left_out) if wanted(m)),
            unchecked=sorted(m.name for m in self._unchecked(routing, outputs) if wanted(m)),
            scales={member.name: scale for member, scale in _scales(outputs, wanted).items()},
            routed=[member.name for member in routing.routed],
            segments=list_segments(segments, routing.routed, inference.source, options),
            other_channels=self._other_channels(inference, options.classes, options.layer),
            **unit_of(inference.source, options),
        ).of(inference.source)

    def instances(self, photo: Photo | Inference, options: InstanceOptions) -> Instances:
        inference = Inference.of(photo)
        found = self.find_objects(inference, options)
        with inference.timed("instances"):
            answer = list_objects(found, inference.photo, options, self.release)
        if inference.observation:
            inference.observation.counts = answer.counts
        if others := self._other_channels(inference, options.classes, options.layer):
            answer = answer.model_copy(update={"other_channels": others})
        return answer.of(inference.photo)

    def find_objects(self, inference: Inference, options: InstanceOptions) -> list[Found]:
        """Each class's objects, before any confidence threshold. Evaluation applies two to them."""
        # Here `min_confidence` filters objects, not classes.
        wanted, asked = self.check(options), options.model_copy(update={"min_confidence": None})
        routing = self.route(inference, asked, wanted, max_heads=options.max_heads)
        outputs = self.run_patch_heads(routing, prune(routing)) + self.run_kind_heads(routing)
        layers = _present(judged := arbitrate(outputs, routing), wanted)
        decoders = self._decoders(inference) if self.refiner else None
        with inference.timed("instances"):
            found = find_objects(layers, wanted, inference.size, decoders, self.ranker)
            found += find_doubtful(judged, wanted, inference.size) if options.doubtful else []
            found = (
                [one.within_data(inference.photo) for one in found]
                if inference.has_photo
                else found
            )
        found += [Found(member, [], truncated=True) for member in filter(wanted, routing.left_out)]
        found += [Found(m, [], scale=scale) for m, scale in _scales(outputs, wanted).items()]
        unchecked = filter(wanted, self._unchecked(routing, outputs))
        return found + [Found(member, [], checked=False) for member in unchecked]

    def tags(self, photo: Photo | Inference, options: TagOptions) -> Tags:
        inference = Inference.of(photo)
        if options.tagger != "default":
            return Tags(release=self.release, tags=self._tagger_tags(inference, options))
        named, top_k = self._named(options.classes), options.top_k
        wanted = self._wanted(options.classes)
        routing = self.route(inference, options, wanted, with_rivals=False)
        pruned = {m: ceiling for m, ceiling in prune(routing).items() if m.name not in named}
        while True:
            outputs = self.run_patch_heads(routing, pruned) + self.run_kind_heads(routing)
            judgements = dict(judge(arbitrate(outputs, routing), routing))
            # A pruned class ranks by its ceiling. If it would be listed, run its head after all.
            judgements |= {member: (ceiling, False) for member, ceiling in pruned.items()}
            scores = dict(zip(self.members, routing.scores.tolist(), strict=True))
            tags = listed(tags_of(scores, judgements, named, top_k), named, top_k)
            if not (doubtful := pruned.keys() & {self._by_key[name_key(t.label)] for t in tags}):
                break
            pruned = {member: at for member, at in pruned.items() if member not in doubtful}
        tags = explained(tags, partial(self._heat, routing), routing.patch_pass.grid, options)
        truncated, unchecked = (
            sorted(member.name for member in filter(wanted, members))
            for members in (routing.left_out, self._unchecked(routing, outputs))
        )
        return Tags(
            release=self.release,
            tags=tags,
            truncated=truncated,
            unchecked=unchecked,
            other_channels=self._other_channels(inference, options.classes),
        )

    def prompt(self, photo: Photo | Inference, options: PromptOptions) -> PromptedMasks:
        inference = Inference.of(photo)
        with inference.timed("prompt"):
            masks = answer_prompt(options, self._decoders(inference))
        return PromptedMasks(release=self.release, masks=masks)

    def acquisition_score(
        self, photo: Photo | Inference, name: str, detail: Detail | None = None
    ) -> AcquisitionScore:
        """How much the class would gain from a label for this photo."""
        inference, options = Inference.of(photo), TagOptions(classes=(name,), detail=detail)
        [tag] = self.tags(inference, options).tags
        features = self.runner.run(inference, options.patches).features()
        return acquisition_score(self._by_key[name_key(name)], tag, features, self.release)

    def route(
        self,
        inference: Inference,
        options: Options,
        wanted: Wanted = lambda _: True,
        fusion: Fusion = Fusion.ARBITER,
        max_heads: int | None = None,
        scores: Array | None = None,
        with_rivals: bool = True,
    ) -> Routing:
        """Decode, run the backbone and the routers, and choose the heads that must run.

        `with_rivals` adds the heads that could take pixels from the wanted classes. A rival's
        adapter always runs, since it changes their confidence.
        """
        first = self.runner.run(inference, options.patches)
        with inference.timed("route"):
            scores = first.scores() if scores is None else scores
            level = self.stage.thresholds if options.threshold is None else options.threshold
            rows = np.flatnonzero(scores > level)
            rows = rows[np.argsort(-scores[rows], kind="stable")].tolist()
            routed = {self.members[row]: float(scores[row]) for row in rows}
            heads = [member for member in routed if member.has_head]
            needed = [member for member in heads[:max_heads] if wanted(member)]
            if fusion is not Fusion.NONE:
                layers = {member.layer for member in needed}
                rivals = (member for member in heads[:max_heads] if member.layer in layers)
                needed = [m for m in rivals if with_rivals or wanted(m) or m.has_adapter]
            left_out = [] if max_heads is None else heads[max_heads:]
            left_out += excess_adapters(needed, wanted)
            for member in left_out:
                del routed[member]

        def pass_of(member: LoadedClass) -> PatchPass:
            is_finer = member.wants_high_detail and options.detail is None and inference.has_photo
            return self.runner.run_at(inference, HIGH_DETAIL_PATCHES) if is_finer else first

        passes = {member: pass_of(member) for member in needed if member in routed}
        return Routing(inference, options, fusion, first, scores, routed, left_out, passes)

    def run_patch_heads(
        self, routing: Routing, pruned: Collection[LoadedClass] = ()
    ) -> list[HeadOutput]:
        known, missing = routing.inference.logits, defaultdict(list)
        passes = {
            m: one for m, one in routing.passes.items() if not (m.looks_at_one_kind or m in pruned)
        }
        for member, one in passes.items():
            if (member.digest, one.grid) not in known:
                missing[one].append(member)
        with routing.inference.timed("heads"):
            for one, members in missing.items():
                for member, logits in zip(members, one.logits(members), strict=True):
                    known[member.digest, one.grid] = logits.reshape(one.grid)
        outputs = [
            HeadOutput(m, routing.routed[m], known[m.digest, one.grid]) for m, one in passes.items()
        ]
        return run_adapters(outputs, routing.inference, self.runner)

    def run_kind_heads(self, routing: Routing) -> list[HeadOutput]:
        """Run the pixel and anomaly heads, routed when the photo resembles their examples."""
        inference, shared, options = routing.inference, routing.patch_pass, routing.options
        members = [member for member in routing.passes if member.has_pixel_head]
        found = run_pixel_heads(members, inference, shared, options, self.runner)
        for member in routing.passes:
            if member.has_anomaly_head and inference.has_photo:
                found[member] = run_anomaly_head(
                    member, inference, shared, options.patches, self.runner
                )
        return [HeadOutput(m, routing.routed[m], maps.logits, maps) for m, maps in found.items()]

    def check(self, options: SegmentOptions | InstanceOptions) -> Wanted:
        """Refuse, before any work, what this release cannot answer."""
        wanted = self._wanted(options.classes, options.layer)
        if self.refiner is None and (isinstance(options, InstanceOptions) or options.refine):
            heads = [m.looks_at_one_kind for m in self.members if m.has_head and wanted(m)]
            if not any(heads) or not (isinstance(options, InstanceOptions) or all(heads)):
                raise no_refiner(self.release)
        return wanted

    def layers_to_draw(self, options: SegmentOptions) -> list[str]:
        """The layers that an answer covers. Unless classes are named, the default one wins."""
        if options.layer is not None:
            return [options.layer]
        wanted = self._wanted(options.classes)
        layers = {name_key(m.layer): m.layer for m in self.members if m.has_head and wanted(m)}
        is_default = not layers or (not options.classes and DEFAULT_LAYER in layers)
        return [DEFAULT_LAYER] if is_default else sorted(layers.values())

    def layer_to_draw(self, options: SegmentOptions) -> str:
        if len(layers := self.layers_to_draw(options)) > 1:
            message = (
                f"a label map shows one layer: give `layer`, one of {', '.join(map(repr, layers))}"
            )
            raise ParameterError(message, code="several_layers")
        return layers[0]

    def label_image(self, answer: MaskAnswer, layer: str) -> Image.Image:
        """One layer's label map. Its bit depth depends on the layer's highest id, not the photo."""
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

    def _tagger_tags(self, inference: Inference, options: TagOptions) -> list[Tag]:
        tagger = self.tagger(options.tagger)
        known = {name_key(name): name for name in tagger.classes}
        named = spellings(options.classes, known, f"the {options.tagger.upper()} tagger")
        features = self.runner.run(inference, options.patches).features()
        with inference.timed(options.tagger):
            return tagger.tags(features, named, options)

    def _unchecked(self, routing: Routing, outputs: Sequence[HeadOutput]) -> list[LoadedClass]:
        """The pixel and anomaly classes whose heads did not run, because they were not routed."""
        considered = {*(output.member for output in outputs), *routing.left_out}
        return [member for member in self._of_one_kind if member not in considered]

    def _other_channels(
        self, inference: Inference, classes: Sequence[str], layer: str | None = None
    ) -> dict[str, list[Channel]]:
        if not (self._with_channels and inference.has_photo):
            return {}
        asked = filter(self._wanted(classes, layer), self._with_channels)
        learned = {member.name: list(member.file.card.channels) for member in asked}
        return {name: own for name, own in learned.items() if inference.photo.shows_other_than(own)}

    def _decoders(self, inference: Inference) -> Decoders:
        if self.refiner is None:
            raise no_refiner(self.release)
        return Decoders(self.refiner, inference.photo, inference.checkpoint)

    def _heat(self, routing: Routing, name: str) -> Floats:
        member = self._by_key[name_key(name)]
        scale = routing.options.scale if member.has_pixel_head else None
        if maps := routing.inference.maps.get((member.digest, scale)):
            heat = maps.logits if maps.heat is None else maps.heat
            return peak_heat(heat, routing.patch_pass.grid)
        return router_heat(member, routing.patch_pass.features())

    def _named(self, classes: Sequence[str]) -> set[str]:
        return spellings(classes, self._names, f"release {self.release}")

    def _layer_members(self, layer: str) -> list[LoadedClass]:
        return [member for member in self.members if name_key(member.layer) == name_key(layer)]

    def _wanted(self, classes: Sequence[str], layer: str | None = None) -> Wanted:
        """A filter for these classes and this layer. Raises `ParameterError` on unknown names."""
        named = self._named(classes)
        in_layer = set() if layer is None else set(self._layer_members(layer))
        if layer is not None and not in_layer:
            message = f"release {self.release} has no layer {layer!r}"
            raise ParameterError(message, code="unknown_layer")
        if named and in_layer and named.isdisjoint(member.name for member in in_layer):
            message = f"the layer {layer!r} has none of the classes that were named"
            raise ParameterError(message, code="unknown_class")
        return lambda m: (not named or m.name in named) and (not in_layer or m in in_layer)


def _open_runner(engine: Engine, stage: PatchStage) -> Runner:
    if engine.on_device and stage.members:
        from everseg_cascade.device.runner import open_device_runner  # imports torch

        return open_device_runner(engine, stage)
    return Runner(engine, stage)


def _scales(outputs: Sequence[HeadOutput], wanted: Wanted) -> dict[LoadedClass, float]:
    scales = {one.member: one.maps.scale for one in outputs if one.maps and wanted(one.member)}
    return {member: scale for member, scale in scales.items() if scale}


def _present(layers: Layers, wanted: Wanted) -> Layers:
    """The predictions that are present, in the layers where one of them is wanted."""
    present = ([prediction for prediction in layer if prediction.present] for layer in layers)
    return [layer for layer in present if any(wanted(one.output.member) for one in layer)]
