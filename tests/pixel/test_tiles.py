import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from everseg_cascade.networks.tiles import CellWindow, blocks, count_tiles, crop_window, token_tiles

grids = st.tuples(st.integers(2, 150), st.integers(2, 150))


@given(grid=grids)
def test_the_kept_parts_cover_a_photo_once(grid):
    whole = CellWindow(0, 0, *grid)
    assert len(token_tiles(whole)) == count_tiles(grid)
    for tiles in (token_tiles(whole), blocks(grid, 64, 6)):
        times = np.zeros(grid, int)
        for seen, kept in tiles:
            assert min(seen) >= 0 and seen.bottom <= grid[0] and seen.right <= grid[1]
            times[seen.slices()][kept.within(seen).slices()] += 1
        assert (times == 1).all()


@given(grid=st.tuples(st.integers(2, 12), st.integers(2, 12)), seed=st.integers(0, 99))
def test_a_tile_is_that_part_of_the_resized_photo(grid, seed):
    image = Image.fromarray(np.random.default_rng(seed).integers(64, 192, (97, 131, 3), np.uint8))
    whole = crop_window(image, grid, CellWindow(0, 0, *grid)).astype(int)
    for seen, _ in blocks(grid, 3, 1):
        assert np.abs(crop_window(image, grid, seen) - whole[seen.slices(16)]).max() <= 2
