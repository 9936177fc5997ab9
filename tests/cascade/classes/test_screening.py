from dataclasses import replace

import pytest

from everseg_cascade import cascade
from everseg_cascade.classes.heads.cache import HeadCache
from everseg_cascade.images.photo import Photo
from everseg_cascade.options import SegmentOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from tests.support import ASTRONAUT, CAT


@pytest.mark.parametrize("path", [CAT, ASTRONAUT])
def test_screening_spares_heads_and_changes_no_answer(starter_template, engine, monkeypatch, path):
    def answer(screen_from):
        monkeypatch.setattr(cascade, "_SCREEN_FROM", screen_from)
        registry, heads = Registry.open(starter_template), HeadCache()
        served = Loader(registry, replace(engine, heads=heads)).load(registry.release())
        return served.segment(Photo.from_path(path), SegmentOptions(threshold=0)), heads.loads

    (plain, every_head), (screened, heads) = answer(100), answer(0)
    assert screened == plain
    assert len(plain.segments) <= heads < every_head / 2
