import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from everseg_cascade.calibration import Calibration
from everseg_cascade.features import LATTICE_SCALE, Features, PatchLayout, on_lattice
from everseg_cascade.ops import unit
from everseg_cascade.routers import RouterBank
from everseg_cascade.routers.linear import LinearRouter
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.routers.tag import TagRouter
from everseg_cascade.routers.template import TemplateRouter


def features_of(patches):
    return Features(patches, patches, patches[:1], PatchLayout.of(1, len(patches)), unit)


@given(st.integers(1, 1300), st.integers(1, 40), st.integers(0, 9))
def test_stacked_templates_give_the_bits_of_their_definition(count, patches, seed):
    rng = np.random.default_rng(seed)
    # So few values that there are ties.
    templates, tokens = (unit(rng.integers(-2, 3, (n, 6)).astype("f4")) for n in (count, patches))
    features = features_of(tokens)
    best = -np.sort(-on_lattice(templates) @ on_lattice(features.whitened).T)[:, :4]
    found = TemplateRouter.table([*map(TemplateRouter, templates)])(features)
    assert np.array_equal(found, best.mean(1) / LATTICE_SCALE**2)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=70), st.integers(4, 400))
def test_no_bit_of_a_score_depends_on_the_other_routers(kinds, patches):
    rng = np.random.default_rng(patches)

    def router(kind):
        rows = unit(rng.normal(size=(5, 48)))
        makers = [(TemplateRouter, rows[0]), (LinearRouter, rows[0], 0.1)]
        makers += [(TagRouter, rows[0], 2 * rows[1]), (PrototypeRouter, rows[:3], rows[3:])]
        return makers[kind][0](*makers[kind][1:]), Calibration(centre=rng.random() / 2, slope=30)

    def scores(pairs):
        return RouterBank.of(*zip(*pairs, strict=True), exact=True).scores(features).tolist()

    features, pairs = features_of(rng.normal(size=(patches, 48))), list(map(router, kinds))
    assert scores(pairs) == [score for pair in pairs for score in scores([pair])]
