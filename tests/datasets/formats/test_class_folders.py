import pytest

from everseg_core.errors import Error
from tests.datasets.building import PHOTO, load, tags


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["bus/a", "train/b", "background/c"], {"a": {"bus"}, "b": {"train"}, "c": set()}),
        (["train/bus/a", "train/train/b", "val/bus/c", "test/d"], {"a": {"bus"}, "b": {"train"}}),
        (["cat/train/a", "dog/train/b", "cat/val/c"], {"a": {"cat"}, "b": {"dog"}}),
        (["mask/a", "face/b"], {"a": {"mask"}, "b": {"face"}}),
    ],
)
def test_a_folder_a_class(tmp_path, paths, expected):
    assert tags(load(tmp_path, {f"{path}.jpg": PHOTO for path in paths})) == expected


def test_a_bare_folder_needs_a_name(tmp_path):
    with pytest.raises(Error, match="--class"):
        load(tmp_path, {"a.jpg": PHOTO, "b.jpg": PHOTO, "README.txt": "Cats"})
    dataset = load(tmp_path, names=["cat"])
    assert (tags(dataset), dataset.tag_only) == ({"a": {"cat"}, "b": {"cat"}}, {"cat"})


@pytest.mark.parametrize(("name", "content"), [("l.json", '{"images": ['), ("l.xml", "<cvat/>")])
def test_labels_that_no_reader_took_do_not_make_every_image_a_positive(tmp_path, name, content):
    with pytest.raises(Error, match=name):
        load(tmp_path, {"a.jpg": PHOTO, name: content}, names=["cat"], skip_bad=True)
