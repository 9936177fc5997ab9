"""A negative with a labelled area is learned from, exported and forgotten as that area alone."""

import numpy as np
from PIL import Image

import everseg
from everseg_core.drawing.pictures import png
from everseg_core.masks.rle import Rle
from everseg_registry.examples.model import Labels
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.registry import Registry
from everseg_training.pipeline import run
from tests.support.shapes import scene
from tests.training.pipeline.conftest import QUICK


def test_only_the_labelled_area_of_a_negative_is_used(taught, tmp_path, monkeypatch, own_cache):
    (image, labels), examples = scene(30), Registry.open(taught).examples("ball")
    void = np.ones(labels.shape, bool)
    void[:12], void[-4:, :20] = False, False  # Its box holds the ball, which is void.
    assert (labels == 1).any() and not labels[~void].any()
    one = examples.add(png(image), "partly.png")
    examples.label(
        one.photo, one.version, "negative", Labels(void=Rle.encode(void)), correction=True
    )

    negatives, tags, fit_each, put = [], set(), run.fit_each, FeatureCache.put

    def fit_and_look(kept, *rest):
        negatives.extend(np.asarray(Image.open(path)) for path in kept[0].examples.negatives)
        return fit_each(kept, *rest)

    monkeypatch.setattr(run, "fit_each", fit_and_look)
    monkeypatch.setattr(FeatureCache, "put", lambda *given: (tags.add(given[-1]), put(*given)))
    assert everseg.learn(classes="ball", registry=taught, **QUICK).classes[0].negatives == 1
    [learned] = negatives
    assert np.array_equal(learned[~void], np.asarray(image)[~void])
    assert len(np.unique(learned[void], axis=0)) == 1
    assert tags - {None} == {example.photo for example in examples.read().current}

    everseg.open(taught).examples("ball", out=tmp_path / "export")
    [exported] = (tmp_path / "export").rglob("partly*")
    assert np.array_equal(np.asarray(Image.open(exported)), learned)
