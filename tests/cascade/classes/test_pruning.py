"""Pruning spares heads, and changes no answer."""

from dataclasses import replace

import pytest

from everseg_cascade import arbitration
from everseg_cascade.heads.cache import HeadCache
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions, TagOptions
from everseg_registry.draft import ClassSettings
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from tests.support import ASTRONAUT, CAT


@pytest.fixture
def both_ways(starter_registry, engine, monkeypatch):
    """An answer that is the same with and without pruning, and the heads that ran with it."""

    def answer(options, path, prune_from):
        monkeypatch.setattr(arbitration, "_PRUNE_FROM", prune_from)
        registry, heads = Registry.open(starter_registry), HeadCache()
        served = Loader(registry, lambda _: replace(engine, heads=heads)).load(registry.release())
        ask = served.tags if isinstance(options, TagOptions) else served.segment
        return ask(Photo.from_path(path), options), heads.loads

    def compare(options, path=CAT):
        (plain, every_head), (pruned, heads) = answer(options, path, 100), answer(options, path, 0)
        assert (pruned, every_head) == (plain, len(options.classes) or 20)
        return pruned, heads

    return compare


@pytest.mark.parametrize("path", [CAT, ASTRONAUT])
def test_masks_and_tags_run_the_same_few_heads(both_ways, path):
    answer, heads = both_ways(SegmentOptions(threshold=0), path)
    assert len(answer.segments) <= heads < 10
    assert both_ways(TagOptions(threshold=0), path)[1] == heads


@pytest.mark.parametrize("asked", [{"top_k": 4}, {"top_k": 20}, {"classes": ("bus", "train")}])
def test_a_class_that_the_tags_list_is_never_pruned(both_ways, asked):
    answer, heads = both_ways(TagOptions(threshold=0, **asked))
    assert len(answer.tags) == asked.get("top_k", 2) <= heads


def test_it_honours_a_stored_and_an_asked_confidence(both_ways, starter_registry):
    assert len(both_ways(TagOptions(threshold=0, min_confidence=0))[0].tags) == 20
    Registry.open(starter_registry).set("bus", ClassSettings(min_confidence=0))
    assert [tag.label for tag in both_ways(TagOptions(threshold=0))[0].tags] == ["cat", "bus"]
