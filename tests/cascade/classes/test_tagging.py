"""The tag router, and heat maps."""

import numpy as np
import pytest
from PIL import Image

import everseg
from everseg_cascade.ops import unit
from everseg_cascade.routers.tag import TagRouter
from everseg_core.media.photo import Photo
from tests.support import CAT


def test_a_tag_router_gives_the_same_bits_in_any_company(engine):
    features = engine.encode(Photo.from_path(CAT), 768)
    vectors = unit(np.random.default_rng(0).normal(size=(1000, 2, 384)).astype(np.float32))
    routers = [TagRouter(patch, 0.4 * summary) for patch, summary in vectors]
    together = TagRouter.table(routers)(features)
    for part in (slice(1), slice(7, 8), slice(3, 24), slice(None, None, -3)):
        assert np.array_equal(TagRouter.table(routers[part])(features), together[part])
    evidence = np.sort(routers[0].evidence(features))
    assert together[0] == pytest.approx(evidence[-round(len(evidence) / 32) :].mean(), abs=1e-3)


def test_a_heat_map_shows_where_a_segmenting_class_is(starter_template):
    canvas = Image.new("RGB", (600, 200), "grey")
    canvas.paste(Image.open(CAT).resize((300, 200)), (300, 0))
    model = everseg.open(starter_template)
    [tag] = model.tags(canvas, classes=["cat"], explain=True).tags
    heat = np.array(tag.heatmap)
    assert heat.shape == (5, 16)
    assert heat.min() >= 0 and heat[:, :7].max() < 0.5 < heat[:, 8:].max() <= 1
    [plain] = model.tags(canvas, classes=["cat"]).tags
    assert plain.model_dump() == tag.model_dump(exclude={"heatmap"})
