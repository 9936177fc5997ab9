import json
import tracemalloc

import numpy as np
import pytest

from everseg_core.errors import Error, TooLargeError, UnreadableError
from everseg_datasets import documents, drawing, report, text
from everseg_datasets.formats import coco
from tests.datasets.building import PHOTO, load, photo, write
from tests.datasets.formats.test_coco import SQUARE, document


@pytest.mark.parametrize(
    ("module", "limit", "name", "content"),
    [
        (text, "MAX_COLUMNS", "t.csv", "file,label\na.jpg" + ",x" * 9),
        (text, "MAX_CELLS", "t.csv", "file,label\n" + "a.jpg,x\n" * 9),
        (text, "MAX_LINES", "t.csv", "file,label\n" + "a.jpg,x\n" * 9),
        (documents, "MAX_ITEMS", "l.json", document(*[{"segmentation": [SQUARE]}] * 9)),
        (drawing, "MAX_SHAPES", "l.json", document(*[{"segmentation": [SQUARE]}] * 9)),
        (coco, "MAX_FAULTS", "l.json", document(*[{"segmentation": 1}] * 9)),
        (report, "MAX_FAULTS", "t.csv", "file,label\na.jpg,x\n" + "z.jpg,x\n" * 9),
    ],
)
def test_a_limit_is_stated(tmp_path, monkeypatch, module, limit, name, content):
    monkeypatch.setattr(module, limit, 8)
    with pytest.raises(Error, match=r"limit (of|is) 8 "):
        load(tmp_path, {"a.jpg": PHOTO, name: content}, skip_bad=True)


def test_outlines_are_bounded_together(tmp_path):
    far = {"segmentation": [[0, 0, 40_000, 0, 40_000, 20]]}
    with pytest.raises(Error, match="201,200 pixels of outline"):
        load(tmp_path, {"a.jpg": PHOTO, "l.json": document(*[far] * 9)})


def test_many_classes_are_never_in_memory_together(tmp_path):
    mask = np.repeat(np.arange(250, dtype=np.uint8), 4000).reshape(1000, 1000)
    write(tmp_path, {"images/a.jpg": photo(size=(1000, 1000)), "masks/a.png": mask})
    tracemalloc.start()
    try:
        masks = load(tmp_path).samples[0].read_masks()
        assert [np.count_nonzero(one) for one in masks.by_class.values()] == [4000] * 249
        assert tracemalloc.get_traced_memory()[1] < 30 * mask.size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("window", [1, 7, 40])
def test_streamed_json_may_be_cut_anywhere(tmp_path, monkeypatch, window):
    monkeypatch.setattr(documents, "_WINDOW", window)
    items = [{"a": [1.5e-7, float("inf"), None], "b": 'é"]' * 20}, -12345.678, [], "x" * 50]
    content = json.dumps({"n": 10.25, "none": [], "items": items}, indent=1)
    file = write(tmp_path, {"l.json": content}) / "l.json"
    assert list(documents.json_items(file)) == [(None, 10.25), *(("items", i) for i in items)]
    for broken in content[:-9], content + "x", content.replace(",", "", 1):
        file.write_text(broken)
        with pytest.raises(UnreadableError, match="not valid JSON"):
            list(documents.json_items(file))
    monkeypatch.setattr(documents, "MAX_ITEM_LENGTH", 64)
    file.write_text(content)
    with pytest.raises(TooLargeError, match="limit of 64 characters"):
        list(documents.json_items(file))
