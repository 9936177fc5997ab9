from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from everseg_cascade.routers.template import TemplateRouter, cosines, on_lattice
from everseg_core.arrays import top_mean, unit


@given(st.integers(1, 1300), st.integers(1, 40), st.integers(0, 9))
def test_stacked_templates_give_the_bits_of_their_definition(count, patches, seed):
    rng = np.random.default_rng(seed)
    # So few values that there are ties.
    templates, whitened = (unit(rng.integers(-2, 3, (n, 6)).astype("f4")) for n in (count, patches))
    found = TemplateRouter.stack([*map(TemplateRouter, templates)])(
        SimpleNamespace(whitened=whitened)
    )
    assert np.array_equal(found, top_mean(cosines(on_lattice(templates), on_lattice(whitened)), 4))
