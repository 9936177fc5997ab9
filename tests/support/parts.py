"""Made-up parts on a line: a ribbed plate with a hole, which may have a stain."""

import numpy as np
from PIL import Image

SIDE = 224


def part(seed, stain=0):
    """An RGB image, and the mask of its stain, which has this radius."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE // 2 + rng.integers(-6, 7, (2, 1, 1))
    on_plate = (np.maximum(abs(x), abs(y)) < 90) & (np.hypot(x, y) > 20)
    grey = np.where(on_plate, 160 + 30 * np.sin(x / 3), 40) * rng.uniform(0.9, 1.1)
    pixels = np.dstack([grey + rng.normal(0, 4, grey.shape)] * 3)
    down, right = rng.choice([-52, 52], 2)
    mask = np.hypot(y - down, x - right) < stain
    pixels[mask] = (150, 60, 20)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def write_parts(folder, seeds, stain=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        part(seed, stain)[0].save(folder / f"part-{seed}.png")
    return folder
