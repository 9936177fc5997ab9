"""Small masks that show a dry run's effect on the newest examples."""

import math
from collections.abc import Iterator

from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions
from everseg_registry.learn_report import Preview
from everseg_training.cache import derived_from
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from everseg_training.evaluation.held_out import asked_detail
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.fit import Candidate
from everseg_training.pipeline.keep import Kept
from everseg_training.training_set import pooled

_PREVIEWS, _PREVIEW_SIDE = 8, 320


def previews(kept: Kept, candidate: Candidate, networks: Networks) -> Iterator[Preview]:
    """Small masks of the newest examples, from the live version and from the candidate."""
    assert kept.files is not None
    engine, card = networks.engine, candidate.learned.card
    live = [m for m in networks.live_members if m.file is kept.plan.live]
    sides = [
        cascade_of(side, engine, arbiter_of(side, engine)) if side and side[0].has_head else None
        for side in (live, [member_of(candidate.file, 1, engine, card.layer)])
    ]
    options = SegmentOptions.checked(detail=asked_detail(kept.examples))
    for one in sorted(kept.used, key=lambda one: (-one.version, one.kind != "mask"))[:_PREVIEWS]:
        photo = Photo.from_path(path := kept.files.whole(one))
        columns, rows = (math.ceil(side * _PREVIEW_SIDE / max(photo.size)) for side in photo.size)
        with derived_from(path):
            found = [side.segment(photo, options).segments if side else [] for side in sides]
        before, after = (
            Rle.encode(pooled(segments[0].mask, (rows, columns)).reshape(rows, columns) > 0.25)
            if segments
            else None
            for segments in found
        )
        yield Preview(photo=one.photo, name=one.name, live=before, next=after)
