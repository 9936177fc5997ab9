"""The peak memory of counting nuclei in a 1 GB OME-TIFF of many pages.

    python benchmarks/stack_memory.py DATA --registry DIR [--side 1024] [--channels 4]

The registry has the class "nucleus". The file is a 16-bit time-lapse, whose planes are
mosaics of the nuclei's validation photos.
"""

import argparse
import csv
import json
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.commands import run_everseg

_TILE = 256


def write_stack(nuclei: Path, file: Path, shape: tuple[int, int, int, int]) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import numpy as np
    import tifffile
    from PIL import Image

    greys = (np.asarray(Image.open(path).convert("L")) for path in sorted(nuclei.glob("*.jpg")))
    tiles = np.stack([one for one in greys if one.shape == (_TILE, _TILE) and np.median(one) < 64])
    (times, channels, side, _), random = shape, np.random.default_rng(0)

    def planes():
        for _ in range(times * channels):
            mosaic = tiles[random.integers(len(tiles), size=(side // _TILE,) * 2)]
            yield mosaic.swapaxes(1, 2).reshape(side, side) * np.uint16(6) + np.uint16(100)

    metadata = {"axes": "TCYX", "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}
    tifffile.imwrite(file, planes(), shape=shape, dtype=np.uint16, ome=True, metadata=metadata)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--registry", required=True)
    parser.add_argument("--side", type=int, default=1024, help=f"a multiple of {_TILE}")
    parser.add_argument("--channels", type=int, default=4)
    given = parser.parse_args()
    pages = math.ceil(1e9 / (2 * given.channels * given.side**2))
    with tempfile.TemporaryDirectory() as folder:
        stack, out = Path(folder, "stack.ome.tif"), Path(folder, "out")
        shape = (pages, given.channels, given.side, given.side)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_stack, given.data / "small/nuclei/val", stack, shape).result()
        options = ["--class=nucleus", "--instances", "--channels=1", "--format=csv", f"--out={out}"]
        run = run_everseg("predict", str(stack), "--registry", given.registry, *options)
        if run.exit_code:
            sys.exit(f"predict failed:\n{run.stderr}")
        rows = list(csv.DictReader((out / "counts.csv").read_text("utf-8-sig").splitlines()))
        counts = [int(row["count"]) for row in rows if row["count"]]
        figures = {"file_mb": round(stack.stat().st_size / 1e6), "pages": pages}
    figures |= {"pages_counted": len(counts), "nuclei": sum(counts)}
    print(json.dumps(figures | {"seconds": round(run.seconds), "peak_mb": run.peak_mb}))
