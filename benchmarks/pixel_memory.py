"""The peak memory of pixel heads on very large inputs, made from the nuclei's training photos.

    python benchmarks/pixel_memory.py DATA [--row ROW]... [--class-file FILE]

Prints a line of JSON for each row. `predict` needs a class file of nuclei, or learns one first.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from harness.commands import Run, run_everseg

_SIDE = 256
_INPUTS = {"predict": (1, 23), "learn-100-megapixels": (1, 39), "learn-500-photos": (500, 2)}
"""So many mosaics, of so many photos a side."""


def write_mosaics(nuclei: Path, folder: Path, count: int, side: int) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import numpy as np
    from PIL import Image

    from everseg_core.media.photo import Photo
    from everseg_datasets import open_dataset

    with open_dataset(nuclei, purpose="train") as dataset:
        parts = [
            np.dstack([photo.decode(), np.uint8(255) * one.read_masks().by_class["nucleus"]])
            for one in dataset.samples
            if (photo := Photo.from_path(one.image)).size == (_SIDE, _SIDE)
        ]
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        cells = [parts[index] for index in islice(cycle(rng.permutation(len(parts))), side**2)]
        mosaic = np.vstack([np.hstack(cells[at : at + side]) for at in range(0, side**2, side)])
        Image.fromarray(mosaic[..., :3]).save(folder / "images" / f"{number}.jpg", quality=92)
        Image.fromarray(mosaic[..., 3]).save(folder / "masks" / f"{number}.png")


def measure(row: str, nuclei: Path, class_file: Path | None, work: Path) -> Run:
    def everseg(*arguments: object) -> Run:
        run = run_everseg(*map(str, arguments), "--registry", str(work / "registry"))
        if run.exit_code:
            sys.exit(f"{arguments[0]} failed:\n{run.stderr}")
        return run

    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_mosaics, nuclei, work / "data", *_INPUTS[row]).result()
    everseg("init")
    if row != "predict":
        return everseg("learn", work / "data", "--class", "nucleus")
    everseg("register", class_file) if class_file else everseg("learn", nuclei, "--max-images", 20)
    return everseg("predict", work / "data" / "images", "--out", work / "out")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=_INPUTS, help="default: all")
    parser.add_argument("--class-file", type=Path)
    given = parser.parse_args()
    for row in given.row or _INPUTS:
        with tempfile.TemporaryDirectory() as folder:
            run = measure(row, given.data / "small" / "nuclei", given.class_file, Path(folder))
        print(json.dumps({"row": row, "seconds": round(run.seconds), "peak_mb": run.peak_mb}))
