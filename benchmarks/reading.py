"""What reading a small zip can cost, when it is made to be as dear as it can.

    python benchmarks/reading.py

Prints a line of JSON for each: what `everseg inspect` said, its seconds and its peak memory.
"""

import io
import json
import multiprocessing
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from harness.commands import run_everseg
from PIL import Image

Files = Iterator[tuple[str, bytes]]


def saved(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def coco(shapes: Sequence[object], side: int = 64, classes: int = 1) -> Files:
    annotations = [
        {"id": 1, "image_id": 1, "category_id": 1 + number % classes, "segmentation": shape}
        for number, shape in enumerate(shapes)
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": side, "height": side}],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, classes + 1)],
        "annotations": annotations,
    }
    yield "a.png", saved(Image.new("L", (side, side)))
    yield "labels.json", json.dumps(document).encode()


def wide_row() -> Files:
    yield "a.png", saved(Image.new("L", (64, 64)))
    yield "labels.csv", b"file,label\na.png" + b",x" * 14_000_000


def bad_annotations() -> Files:
    return coco([1] * 2_000_000)


def many_classes() -> Files:
    """300, on one photo of 24 megapixels."""
    strips = [[[x, 0, x + 16, 0, x + 16, 4900, x, 4900]] for x in range(0, 4800, 16)]
    return coco(strips, side=4900, classes=300)


def many_classes_in_a_mask() -> Files:
    values = np.arange(6000, dtype=np.uint16) // 20 + 1
    yield "id2label.json", json.dumps({n: f"class {n}" for n in range(1, 301)}).encode()
    yield "images/a.png", saved(Image.new("L", (6000, 4000)))
    yield "masks/a.png", saved(Image.fromarray(np.tile(values, (4000, 1))))


def many_entries() -> Files:
    return ((f"{number}.png", b"") for number in range(3_000_000))


def far_polygons() -> Files:
    return coco([[[0, 0, 10**6, 0, 10**6, 10**6]]] * 40_000)


CASES = {
    case.__name__: case
    for case in (
        wide_row,
        bad_annotations,
        many_classes,
        many_classes_in_a_mask,
        many_entries,
        far_polygons,
    )
}


def write(name: str, path: Path) -> None:
    with ZipFile(path, "w") as archive:
        for file, content in CASES[name]():
            archive.writestr(file, content, ZIP_DEFLATED if content else None)


def inspect(path: Path) -> dict[str, object]:
    run = run_everseg("inspect", str(path))
    return {
        "exit": run.exit_code,
        "said": run.stderr[:200],
        "seconds": round(run.seconds, 1),
        "peak_mb": run.peak_mb,
    }


if __name__ == "__main__":
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            # In another process, so that this one stays small.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write, (name, path := Path(folder, "data.zip")))
            print(json.dumps({name: inspect(path)}), flush=True)
