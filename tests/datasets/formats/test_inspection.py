"""Good and faulty parts, in the layouts of MVTec AD and VisA."""

import pytest

from everseg_core.errors import ParameterError
from tests.datasets.building import load, photo, stripes, tags, warned

A, B, C, D = (photo() + bytes(n) for n in range(4))  # Files that differ.
MVTEC = {
    "train/good/a.jpg": A,
    "test/good/b.jpg": B,
    "test/crack/c.jpg": C,
    "test/dent/d.jpg": D,
    "ground_truth/crack/c_mask.png": stripes(255),
    "ground_truth/dent/d.png": stripes(255, 255),
}
VISA = {
    "Data/Images/Normal/b.JPG": B,
    "Data/Images/Anomaly/c.JPG": C,
    "Data/Images/Anomaly/d.JPG": D,
    "Data/Masks/Anomaly/c.png": stripes(1),
    "Data/Masks/Anomaly/d.png": stripes(2, 3),
    "image_anno.csv": "image,label,mask\nData/Images/Normal/b.JPG,normal,",
}
BOTH = pytest.mark.parametrize("files", [MVTEC, VISA], ids=["mvtec", "visa"])


def test_mvtec_trains_on_its_good_parts_alone(tmp_path):
    dataset = load(tmp_path, MVTEC, purpose="train")
    assert (tags(dataset), dataset.classes) == ({"a": set()}, ("defect",))
    assert dataset.has_good_parts and not dataset.warnings


@BOTH
def test_every_kind_of_fault_is_the_class_that_is_named(tmp_path, files):
    dataset = load(tmp_path, files, purpose="evaluate", names=["flaw"])
    assert tags(dataset) == {"b": set(), "c": {"flaw"}, "d": {"flaw"}}
    assert (dataset.pixels, dataset.warnings) == ({"flaw": 360}, ())
    with pytest.raises(ParameterError, match="give one --class"):
        load(tmp_path, names=["crack", "dent"])


@BOTH
def test_without_masks_the_faults_are_tags(tmp_path, files):
    photos = {name: content for name, content in files.items() if not name.endswith(".png")}
    dataset = load(tmp_path, photos, purpose="evaluate")
    assert tags(dataset) == {"b": set(), "c": {"defect"}, "d": {"defect"}}
    assert (dataset.tag_only, dataset.warnings) == ({"defect"}, ())


@BOTH
def test_a_misnamed_mask_and_its_photo_are_named(tmp_path, files):
    files = {name.replace("d.png", "e.png"): content for name, content in files.items()}
    dataset = load(tmp_path, files, purpose="evaluate")
    assert warned(dataset, "no mask", "/d.") and warned(dataset, "could be labels", "/e.png")
    assert [one.image.stem for one in dataset.samples if one.unknown] == ["d"]


@BOTH
def test_several_products_are_refused(tmp_path, files):
    files = {f"{part}/{name}": one for part in ("nut", "screw") for name, one in files.items()}
    with pytest.raises(ParameterError, match=r"several products.*nut.*screw"):
        load(tmp_path, files)


def test_a_good_folder_beside_other_classes_is_a_class_folder(tmp_path):
    dataset = load(tmp_path, {"train/good/a.jpg": A, "train/crack/b.jpg": B})
    assert (dataset.format, dataset.has_good_parts) == ("class-folders", False)
