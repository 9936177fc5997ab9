import cv2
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


def field(seed, cells=6, side=128, peak=1200, noise=4, haze=0):
    """A dark field, with discs well apart."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side]
    values = 100 + random.normal(0, noise, y.shape) + haze * (1 + np.sin(x / 9) * np.cos(y / 7))
    for place in random.permutation(9)[:cells]:
        row, column = 40 + 32 * np.array(divmod(place, 3))
        values += peak * (np.hypot(y - row, x - column) < 8)
    return values.round().astype(np.uint16)


@pytest.mark.parametrize("cells", [0, 6])
def test_the_zeros_that_stitching_leaves_do_not_brighten_a_dark_field(cells):
    values = field(0, cells)
    padded = stretch(np.pad(values, ((0, 0), (40, 0))))[:, 40:]
    assert np.abs(padded.astype(int) - stretch(values)).max() <= 1


def test_a_drawings_black_is_no_padding():
    drawing = np.tile(np.repeat([0, 150, 200, 255], 16), (64, 1))
    assert np.array_equal(stretch((257 * drawing).astype(np.uint16)), drawing)


@pytest.mark.parametrize("peak", [20, 30])
def test_many_dim_objects_are_no_empty_field(peak):
    levels = stretch(field(0, cells=9, peak=peak))
    is_cell = field(0, cells=9, noise=0) > 100
    assert np.median(levels[is_cell]) > 150 and np.median(levels[~is_cell]) < 100


@given(st.integers(0, 99), st.integers(1, 20_000), st.sampled_from([0, 40]))
def test_a_cameras_offset_changes_no_level(seed, offset, haze):
    values = field(seed, haze=haze)
    assert np.abs(stretch(values + offset).astype(int) - stretch(values)).max() <= 1


@given(st.integers(0, 99), st.integers(2, 10), st.sampled_from([6000, 20_000, 65_535]))
def test_a_speck_does_not_set_white(seed, side, brightness):
    clean, marred = field(seed), field(seed)
    marred[5 : 5 + side, 5 : 5 + side] = brightness
    assert np.abs(stretch(marred).astype(int) - stretch(clean))[24:].max() <= 2


@pytest.mark.parametrize(("side", "peak", "haze"), [(128, 1200, 30), (1024, 1200, 0), (128, 24, 0)])
def test_a_lone_or_a_dim_object_is_no_speck_and_no_noise(side, peak, haze):
    levels = stretch(values := field(0, cells=1, side=side, peak=peak, haze=haze))
    is_cell = values > 100 + 0.75 * peak
    assert np.median(levels[is_cell]) > 170 and np.median(levels) < 110


@given(st.integers(0, 99), st.sampled_from([1, 4, 20]), st.integers(0, 1900), st.booleans())
def test_an_empty_field_stays_dark_and_is_not_one_colour(seed, noise, offset, is_vignetted):
    lighting = 6 * noise * is_vignetted * np.linspace(-1, 1, 128) ** 2
    values = field(seed, cells=0, noise=noise) + offset + lighting
    values[9, 9] = 60_000
    levels = stretch(values.astype(np.uint16))[10:]
    assert levels.min() < levels.max() <= 9


def test_an_empty_bright_field_stays_bright():
    levels = stretch(field(0, cells=0, noise=30) + 30_000)
    assert levels.min() > 190 and np.ptp(levels) <= 9


def test_haze_stays_dark():
    values = field(0, haze=50)
    levels = stretch(values)
    assert levels[values < 600].max() <= 10 and levels[values > 600].min() > 200


def test_a_lit_surface_is_scaled_from_zero_to_its_peak_however_even_its_grain():
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(128, 128)), (0, 0), 0.7)
    values = (2000 + 430 * grain / grain.std()).clip(400).astype(np.uint16)
    assert np.abs(stretch(values) - values / values.max() * 255).max() <= 0.51


def test_a_given_range_is_black_and_white():
    assert stretch(np.array([[0, 100, 120, 200, 999]]), None, (100, 200)).tolist() == [
        [0, 0, 51, 255, 255]
    ]
