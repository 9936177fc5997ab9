import contextlib
from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from everseg_core.errors import Error, UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets.run_lengths import CocoRuns, brush_to_mask, checked_rle
from everseg_datasets.shapes import mask_to_rle, union_to_mask

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
masks = arrays(np.bool_, array_shapes(min_dims=2, max_dims=2, max_side=70))


@quick
@given(masks)
def test_text_that_pycocotools_wrote_is_read_back(mask):
    runs = CocoRuns(mask_to_rle(mask)["counts"].decode(), "mask")
    assert np.array_equal(union_to_mask([runs.rle(Size(*mask.shape[::-1]))]), mask)


@quick
@given(st.lists(st.integers(0, 4), min_size=1).filter(sum))
def test_runs_of_no_length_survive_a_union(counts):
    mask = np.repeat(np.arange(len(counts)) % 2 == 1, counts)[:, None]
    other = np.arange(len(mask))[:, None] % 3 == 0
    rle = CocoRuns(counts, "mask").rle(Size(1, len(mask)))
    assert np.array_equal(union_to_mask([rle, mask_to_rle(other)]), mask | other)


@quick
@given(arrays(np.bool_, (3, 5)), st.integers(1, 8))
def test_a_brush_of_literal_values_may_break_anywhere(mask, step):
    values = np.stack([~mask, ~mask, ~mask, mask], axis=-1).ravel() * 255
    bits = f"{len(values):032b}{7:05b}" + f"{2:04b}" * 4
    for start in range(0, len(values), step):
        run = values[start : start + step]
        bits += f"000{len(run) - 1:03b}" + "".join(f"{value:08b}" for value in run)
    packed = np.packbits([int(bit) for bit in bits]).tobytes()
    assert np.array_equal(brush_to_mask(packed, Size(5, 3)), mask)


@quick
@given(st.binary(max_size=40))
def test_noise_is_refused_or_fills_the_image(noise):
    with contextlib.suppress(UnreadableError):
        assert brush_to_mask((60).to_bytes(4) + b"\x39" + noise, Size(5, 3)).shape == (3, 5)


@settings(max_examples=300)
@given(st.binary(max_size=40), st.text("0123456789:;<=>?@PQR`abcno", max_size=40))
def test_any_bytes_are_a_mask_of_the_right_size_or_a_named_fault(packed, text):
    size = Size(3, 2)
    with suppress(Error):
        assert brush_to_mask(packed, size).shape == (2, 3)
    with suppress(Error):
        assert checked_rle(Rle(size=(2, 3), counts=text), size).decode().shape == (2, 3)
