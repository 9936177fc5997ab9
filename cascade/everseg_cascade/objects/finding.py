"""Each present class's objects, by the method that suits its head."""

from itertools import chain

from everseg_cascade.classes.loaded import Wanted
from everseg_cascade.classes.predictions import Layers
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.masks.refinement import held_logits
from everseg_cascade.masks.segments import fused_masks
from everseg_cascade.networks.refiner import Decoders
from everseg_cascade.objects.grouping import group
from everseg_cascade.objects.instances import find_instances
from everseg_cascade.objects.listing import Found
from everseg_core.media.photo import Size
from everseg_core.options import Fusion


def find_objects(
    layers: Layers,
    wanted: Wanted,
    size: Size,
    decoders: Decoders | None,
    ranker: SharedRanker | None,
) -> list[Found]:
    """The refiner proposes a patch head's objects. Other masks are grouped by flows or by parts."""
    proposed, grouped = [], []
    for layer in layers:
        if decoders is not None and ranker is not None:
            patch = [one for one in layer if not one.output.maps]
            layer = [one for one in layer if one.output.maps]
            for one, logits in zip(patch, held_logits(patch, Fusion.ARBITER), strict=True):
                if wanted(one.output.member):
                    proposed.append(find_instances(one, logits, decoders, ranker))
        for one, mask in zip(layer, fused_masks(layer, size, Fusion.ARBITER), strict=True):
            if wanted(one.output.member):
                grouped.append(group(one, mask))
    return proposed + grouped


def find_doubtful(layers: Layers, wanted: Wanted, size: Size) -> list[Found]:
    """Rough objects of the classes that were routed but judged absent."""
    absent = [one for one in chain(*layers) if wanted(one.output.member) and not one.present]
    masks = fused_masks(absent, size, Fusion.NONE)
    return [
        Found(one.output.member, group(one, mask).detections, is_present=False)
        for one, mask in zip(absent, masks, strict=True)
    ]
