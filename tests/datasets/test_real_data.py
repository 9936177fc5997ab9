import pytest

from tests.datasets.building import load


@pytest.mark.parametrize(
    ("folder", "format", "images", "classes"),
    [
        ("voc2012", "voc", 311, 20),
        ("voc2007", "voc-tags", 5011, 20),
        ("coco", "coco", 80, 80),
        ("exports/facades-roboflow", "coco", 30, 10),
        ("exports/lanes-labelme", "labelme", 14, 1),
        ("exports/polyps-binary-masks", "masks", 30, 1),
        ("exports/potholes-yolo", "yolo", 30, 1),
        ("exports/streets-colour-masks", "masks", 30, 11),
        ("exports/tools-cvat", "voc", 8, 1),
    ],
)
def test_training_split(shared_data, folder, format, images, classes):
    dataset = load(shared_data / folder, names=["thing"])
    assert (dataset.format, len(dataset.samples), len(dataset.classes)) == (format, images, classes)
