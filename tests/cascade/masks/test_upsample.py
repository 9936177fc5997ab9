import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_cascade.classes.predictions import Prediction
from everseg_cascade.masks.fusion import rule_of
from everseg_cascade.masks.segments import fused_masks
from everseg_cascade.masks.upsample import upsample
from everseg_core.media.photo import Size
from everseg_core.options import Fusion

sizes = st.builds(Size, st.integers(1, 300), st.integers(1, 300))
grids = st.tuples(st.integers(2, 9), st.integers(2, 9))


def verdicts(seed, count, grid):
    rng = np.random.default_rng(seed)
    return [
        Prediction(None, 1, True, rng.normal(-1, 3, grid).astype("f4"), rng.random(grid, "f4"))
        for _ in range(count)
    ]


def fields(claims):
    return [one.logits for one in claims], [one.rank for one in claims]


def in_full(values, size):
    def along(table, length):
        centres = (np.arange(length) + 0.5) * len(table) / length - 0.5
        return np.array([np.interp(centres, np.arange(len(table)), line) for line in table.T])

    return along(along(values, size.height), size.width).ravel()


@pytest.mark.parametrize("fusion", [Fusion.ARBITER, Fusion.NONE, Fusion.STRICT, Fusion.POSTERIOR])
@given(
    seed=st.integers(0, 999),
    count=st.integers(1, 4),
    grid=grids,
    other=st.none() | grids,
    size=sizes,
    is_large=st.booleans(),
)
def test_masks_are_those_of_interpolating_every_pixel(
    fusion, seed, count, grid, other, size, is_large
):
    claims = verdicts(seed, count, grid) + (verdicts(seed + 1, 1, other) if other else [])
    if fusion is Fusion.POSTERIOR:  # Its rank is the class's score.
        claims = [
            Prediction(None, 1, True, v.logits, np.full_like(v.rank, v.rank[0])) for v in claims
        ]
    logits = np.array([in_full(v.logits, size) for v in claims])
    ranks = np.array([in_full(v.rank, size) for v in claims])
    with pytest.MonkeyPatch.context() as patch:
        for limit in ("_MAX_WHOLE", "_MAX_WHOLE_IF_SPARSE") * is_large:
            patch.setattr(f"everseg_cascade.masks.upsample.{limit}", 0)
        masks = [rle.decode().ravel() for rle in upsample(*fields(claims), size, rule_of(fusion))]
    assert (masks != rule_of(fusion)(logits, ranks)).any(0).sum() <= 1  # a tie, in float32


@given(seed=st.integers(0, 999), grid=grids, other=st.none() | grids, size=sizes)
def test_a_class_s_own_mask_does_not_depend_on_the_others(seed, grid, other, size):
    claims = verdicts(seed, 40, grid) + verdicts(seed, 1, other or grid)
    assert fused_masks(claims, size, Fusion.NONE)[5:6] == fused_masks(
        claims[5:6], size, Fusion.NONE
    )


@pytest.mark.parametrize(
    ("size", "grid"),
    [(Size(12_000, 10_000), (24, 32)), (Size(10**6, 1), (2, 384)), (Size(1, 10**6), (384, 2))],
)
def test_a_huge_photo_needs_little_memory(size, grid):
    left = np.tile(np.linspace(1, -1, grid[1], dtype="f4"), (grid[0], 1)) + 1e-7
    tracemalloc.start()
    [rle] = upsample([left], [left], size, rule_of(Fusion.ARBITER))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rle.bbox() == (0, 0, (size.width + 1) // 2, size.height)
    assert peak < 60e6
