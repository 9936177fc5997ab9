import stat
import subprocess
import sys
import zipfile

import pytest

from everseg_core.errors import Error, TooLargeError
from everseg_datasets import archive, list_images, open_dataset
from tests.datasets.building import PHOTO, load, stripes, tags, to_bytes, warned, write
from tests.datasets.formats.test_coco import document

CLEAN = {"images/a.JPG": PHOTO, "masks/a.png": stripes(255)}
JUNK = {"images/.DS_Store": "x", "images/Thumbs.db": "x", "images/._a.JPG": "x"}


def zipped(file, files):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in files.items():
            opened.writestr(name, to_bytes(content))
    return file


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_a_zip_is_read_as_the_clean_folder_and_then_removed(tmp_path, slash):
    files = {f"top/{name}".replace("/", slash): data for name, data in (CLEAN | JUNK).items()}
    file = zipped(tmp_path / "upload", files | {"__MACOSX/top/images/b.jpg": "x"})
    with open_dataset(file, names=["cat"]) as dataset:
        assert (dataset.pixels, dataset.warnings) == ({"cat": 120}, ())
        assert dataset.samples[0].image.read_bytes() == PHOTO
    assert not dataset.samples[0].image.exists()


@pytest.mark.parametrize("name", ["../x.jpg", "a/../../x.jpg", "..\\x.jpg", "C:/x.jpg", "{}/x.jpg"])
def test_a_zip_entry_may_not_leave(tmp_path, name):
    file = zipped(tmp_path / "d.zip", CLEAN | {name.format(tmp_path): PHOTO})
    (tmp_path / "out").mkdir()
    with pytest.raises(Error, match="leaves the dataset"):
        archive.unpack(file, tmp_path / "out")
    assert list_images(tmp_path) == []


def test_a_zip_may_hold_no_link(tmp_path):
    link = zipfile.ZipInfo("images/b.jpg")
    link.external_attr = stat.S_IFLNK << 16
    with pytest.raises(Error, match="is a link"):
        load(zipped(tmp_path / "d.zip", CLEAN | {link: "../b.jpg"}))


@pytest.mark.parametrize(
    ("limit", "value"), [("HARMLESS_BYTES", 2**20), ("MAX_BYTES", 2**20), ("MAX_ENTRIES", 2)]
)
def test_zip_limits(tmp_path, monkeypatch, limit, value):
    file = zipped(tmp_path / "d.zip", CLEAN | {"padding": bytes(2**21)})
    assert load(file, names=["cat"]).pixels == {"cat": 120}
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(TooLargeError, match="limit"):
        load(file, names=["cat"])


def test_a_cut_zip(tmp_path):
    file = zipped(tmp_path / "d.zip", CLEAN)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(Error, match=r"d\.zip: the zip is damaged"):
        load(file)


@pytest.mark.parametrize("reference", ["../outside.jpg", "{}/outside.jpg"])
def test_an_annotation_may_leave_only_a_dataset_that_is_not_confined(tmp_path, reference):
    labels = document(file_name=reference.format(tmp_path))
    write(tmp_path, {"outside.jpg": PHOTO, "set/l.json": labels})
    assert load(tmp_path / "set").pixels == {"cat": 100}
    with pytest.raises(Error, match="leaves the dataset"):
        load(tmp_path / "set", confined=True)
    with pytest.raises(Error, match="leaves the dataset"):
        load(zipped(tmp_path / "d.zip", {"l.json": labels}))


def test_links_are_followed_unless_confined(tmp_path):
    write(tmp_path, {"outside/b.jpg": PHOTO, "set/a.jpg": PHOTO})
    (tmp_path / "set/more").symlink_to(tmp_path / "outside")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert list(tags(load(tmp_path / "set", names=["cat"]))) == ["a", "b"]
    with pytest.raises(Error, match="more links out of the dataset"):
        load(tmp_path / "set", names=["cat"], confined=True)


def test_faults_are_listed_together_or_skipped(tmp_path):
    bad = {"cut": PHOTO[:-200], "empty": b"", "text": b"<html>"}
    files = CLEAN | {f"images/{stem}.jpg": data for stem, data in bad.items()}
    files |= {f"masks/{stem}.png": stripes(255) for stem in bad}
    with pytest.raises(Error, match=r"(?s)3 faults.*--skip-bad.*cut\.jpg.*empty\.jpg.*text\.jpg"):
        load(tmp_path, files, names=["cat"])
    dataset = load(tmp_path, names=["cat"], skip_bad=True)
    assert (list(tags(dataset)), dataset.pixels) == (["a"], {"cat": 120})
    assert all(warned(dataset, f"skipped images/{stem}.jpg") for stem in bad)


def test_list_images(tmp_path):
    write(tmp_path, CLEAN | JUNK | {"0.webp": "", "notes.txt": ""})
    assert list_images(tmp_path) == [tmp_path / name for name in ["0.webp", *CLEAN]]


def test_reading_needs_no_torch():
    code = "import sys, everseg_datasets; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
