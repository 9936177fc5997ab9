import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_core.media.tones import stretch

NOISE = np.random.default_rng(0).random((60, 80))
DISC = np.hypot(*np.mgrid[-30:30, -40:40]) < 10


def scene(ground, noise, disc):
    return np.where(DISC, disc, ground + noise * NOISE).astype(np.uint16)


@pytest.mark.parametrize("levels", [(27_000, 500, 29_000), (40, 190, 900), (2000, 100, 3000)])
def test_the_band_in_use_goes_from_dark_to_light(levels):
    spread = stretch(scene(*levels))
    assert (spread[DISC] == 255).all() and spread[~DISC].max() < 70


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 79)), max_size=8), st.booleans())
def test_hot_and_dead_pixels_change_no_other(strays, has_offset):
    clean = scene(27_000, 500, 29_000) if has_offset else scene(40, 190, 900)
    clean[-1, -1] = clean.min()
    marred, others = clean.copy(), np.ones(clean.shape, bool)
    for number, place in enumerate(strays):
        marred[place], others[place] = 0 if has_offset and number % 2 else 65_535, False
    assert np.array_equal(stretch(marred)[others], stretch(clean)[others])


def test_padding_does_not_set_the_band():
    clean = scene(27_000, 500, 29_000)
    assert np.array_equal(stretch(np.pad(clean, 6))[6:-6, 6:-6], stretch(clean))


@pytest.mark.parametrize("spot", [0, 4])
def test_an_image_that_starts_near_zero_is_scaled_from_zero_to_its_peak(spot):
    values = np.tile(100 + 900 * NOISE, (4, 4)).astype(np.uint16)
    values[:spot, :spot] = 30_000
    assert np.abs(stretch(values) - values / values.max() * 255).max() <= 0.51
