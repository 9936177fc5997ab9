"""A random labelled set, written in each format that is read, reads back the same."""

import base64
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Box, Instance, Record
from everseg_datasets.formats import READERS, cityscapes, coco, yolo
from tests.datasets.building import HEIGHT, PHOTO, WIDTH, box, load, photo, tags, to_bytes, write

SIZE = Size(WIDTH, HEIGHT)
NAMES = ["crack", "Größe", "裂缝", "traffic light", "no"]


@dataclass(frozen=True)
class Thing:
    label: str
    corners: tuple[int, int, int, int]

    @property
    def mask(self):
        return box(*self.corners)

    @property
    def points(self):
        left, top, right, bottom = self.corners
        return [[left, top], [right, top], [right, bottom], [left, bottom]]


def random_set(seed, names):
    """Rectangles that never touch, since an indexed mask cannot overlap. The last has none."""
    random = np.random.default_rng(seed)
    images = {}
    for number in range(len(names)):
        labels = [names[number], *random.choice(names, random.integers(0, 4)).tolist()]
        images[f"p{number}"] = []
        for column, label in enumerate(labels):
            left, right = np.sort(random.choice(9, 2, replace=False)) + 10 * column
            top, bottom = np.sort(random.choice(HEIGHT, 2, replace=False))
            corners = (int(left), int(top), int(right), int(bottom))
            images[f"p{number}"].append(Thing(label, corners))
    return images | {"p9": []}


def photos(images, pattern="images/{}.jpg"):
    return {pattern.format(stem): PHOTO for stem in images}


def indexed(things, values, rest=0, dtype=np.uint8):
    mask = np.full((HEIGHT, WIDTH), rest, dtype)
    for thing, value in zip(things, values, strict=True):
        mask[thing.mask] = value
    return mask


def class_masks(images, names, pattern, first=1):
    return {
        pattern.format(stem): indexed(things, [first + names.index(t.label) for t in things])
        for stem, things in images.items()
    }


def records(images):
    for stem, things in images.items():
        yield Record(f"{stem}.jpg", SIZE, [Instance(t.label, Rle.encode(t.mask)) for t in things])


def as_coco(root, images, names):
    categories = [coco.Category(id=3 * i + 1, name=name) for i, name in enumerate(names)]
    with coco.writer(root / "labels.json", categories) as add:
        for record in records(images):
            add(record)
    return photos(images)


def as_examples(root, images, names):
    with coco.writer(
        root / "annotations.json", [coco.Category(id=i, name=n) for i, n in enumerate(names)]
    ) as add:
        for record in records(images):
            add(record)
    return photos(images) | {"examples.json": {"examples_of": names[0]}}


@contextmanager
def yolo_writer(root, names):
    def add(record):
        file = (root / "labels" / record.file_name).with_suffix(".txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(yolo.label_text(record, {name: i for i, name in enumerate(names)}))

    root.mkdir(parents=True, exist_ok=True)
    (root / "data.yaml").write_text(yolo.config_text(names), "utf-8")
    yield add


def as_yolo(root, images, names):
    with yolo_writer(root, names) as add:
        for record in records(images):
            add(record)
    return photos(images)


def as_labelme(root, images, names):
    return photos(images) | {
        f"images/{stem}.json": {"shapes": [{"label": t.label, "points": t.points} for t in things]}
        for stem, things in images.items()
    }


def as_label_studio(root, images, names):
    def region(number, thing):
        percent = (np.array(thing.points) * 100 / SIZE).tolist()
        png = base64.b64encode(to_bytes(thing.mask)).decode()
        kind, value = [
            ("polygonlabels", {"points": percent}),
            ("bitmasklabels", {"imageDataURL": f"data:image/png;base64,{png}"}),
            ("vectorlabels", {"vertices": [{"x": x, "y": y} for x, y in percent], "closed": True}),
        ][number % 3]
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"type": kind, "value": value | {kind: [thing.label]}} | size

    tasks = [
        {
            "data": {"image": f"/storage-data/uploaded/?filepath=upload/1/0a1b2c3d-{stem}.jpg"},
            "annotations": [{"result": [region(*item) for item in enumerate(things)]}],
        }
        for stem, things in images.items()
    ]
    return photos(images) | {"export.json": tasks}


def as_cvat(root, images, names):
    def shape(number, thing):
        left, top, right, bottom = thing.corners
        if number % 2:
            place = f'left="{left}" top="{top}" width="{right - left}" height="{bottom - top}"'
            return f'<mask label="{thing.label}" rle="0, {thing.mask.sum()}" {place}/>'
        points = ";".join(f"{x},{y}" for x, y in thing.points)
        return f'<polygon label="{thing.label}" points="{points}"/>'

    body = "".join(
        f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        f"{''.join(shape(*item) for item in enumerate(things))}</image>"
        for stem, things in images.items()
    )
    return photos(images) | {"annotations.xml": f"<annotations>{body}</annotations>"}


def xml_files(images, shape):
    return photos(images) | {
        f"Annotations/{stem}.xml": "<annotation>{}</annotation>".format(
            "".join(f"<object><name>{t.label}</name>{shape(t)}</object>" for t in things)
        )
        for stem, things in images.items()
    }


def as_voc_xml(root, images, names):
    def polygon(thing):
        points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in thing.points)
        return f"<polygon>{points}</polygon>"

    return xml_files(images, polygon)


def as_voc_boxes(root, images, names):
    text = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    return xml_files(images, lambda thing: text.format(*thing.corners))


def as_voc(root, images, names):
    files = photos(images, "JPEGImages/{}.jpg") | {"labels.txt": "\n".join(["background", *names])}
    for stem, things in images.items():
        files[f"SegmentationObject/{stem}.png"] = indexed(things, range(1, len(things) + 1))
    return files | class_masks(images, names, "SegmentationClass/{}.png")


def as_masks(root, images, names):
    table = {"id2label.json": dict(enumerate(["background", *names]))}
    return photos(images) | table | class_masks(images, names, "masks/{}.png")


def as_ade20k(root, images, names):
    table = "\n".join(f"{i}\t0.1\t1\t1\t{name}" for i, name in enumerate(names, 1))
    files = photos(images, "images/training/{}.jpg") | {"objectInfo150.txt": table}
    return files | class_masks(images, names, "annotations/training/{}.png")


def as_cityscapes(root, images, names):
    files = photos(images, "leftImg8bit/train/a/{}_leftImg8bit.png")
    for stem, things in images.items():
        numbers = [1000 * (7 + names.index(t.label)) + i for i, t in enumerate(things)]
        name = f"gtFine/train/a/{stem}_gtFine_instanceIds.png"
        files[name] = indexed(things, numbers, dtype=np.uint16)
    return files | class_masks(images, names, "gtFine/train/a/{}_gtFine_labelIds.png", 7)


def as_csv(root, images, names):
    rows = [f"{stem}.jpg,{';'.join(t.label for t in things)}" for stem, things in images.items()]
    return photos(images) | {"tags.csv": "\n".join(["file,labels", *rows])}


def as_voc_tags(root, images, names):
    return photos(images, "JPEGImages/{}.jpg") | {
        f"ImageSets/Main/{name}_train.txt": "\n".join(
            f"{stem} {1 if any(t.label == name for t in things) else -1}"
            for stem, things in images.items()
        )
        for name in names
    }


def as_class_folders(root, images, names):
    for things in images.values():
        del things[1:]
    return {f"{t[0].label if t else 'background'}/{stem}.jpg": PHOTO for stem, t in images.items()}


TAGS = {"csv", "voc-tags", "voc-boxes", "class-folders"}
SEMANTIC = {"masks", "ade20k"}
ONE_CLASS = {"images", "mvtec", "visa"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", [name for name in READERS if name not in ONE_CLASS])
def test_a_random_set_reads_back(tmp_path, format, seed):
    names = list(cityscapes.CLASSES[:5]) if format == "cityscapes" else NAMES
    images = random_set(seed, names)
    files = globals()[f"as_{format.replace('-', '_')}"](tmp_path, images, names)
    dataset = load(tmp_path, files, format=format if seed % 2 else None)
    assert dataset.format == format
    assert not any("could be labels" in warning for warning in dataset.warnings)
    found = {sample.image.stem[:2]: sample for sample in dataset.samples}
    assert found.keys() == images.keys()
    for stem, things in images.items():
        sample = found[stem]
        assert sample.present == {thing.label for thing in things}
        if format == "voc-boxes":
            corners = [(b.x, b.y, b.x + b.width, b.y + b.height) for b in sample.boxes]
            assert corners == [thing.corners for thing in things]
        if format in TAGS:
            assert sample.read_masks is sample.read_instances is None
            continue
        for name, mask in sample.read_masks().by_class.items():
            assert np.array_equal(mask, np.any([t.mask for t in things if t.label == name], 0))
        if format in SEMANTIC:
            assert sample.read_instances is None
        else:
            objects = sorted((i.label, i.mask.counts) for i in sample.read_instances())
            assert objects == sorted((t.label, Rle.encode(t.mask).counts) for t in things)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", ["mvtec", "visa"])
def test_a_random_set_of_parts_reads_back_as_one_class(tmp_path, format, seed):
    images, files = random_set(seed, NAMES), {}
    for stem, things in images.items():
        if format == "mvtec":
            kind = things[0].label if things else "good"
            image, mask = (
                f"{'test' if things else 'train'}/{kind}",
                f"ground_truth/{kind}/{stem}_mask",
            )
            values = [255] * len(things)
        else:  # VisA numbers the kinds of fault.
            image, mask = f"Images/{'Anomaly' if things else 'Normal'}", f"Masks/Anomaly/{stem}"
            values = [1 + NAMES.index(thing.label) for thing in things]
        files[f"{image}/{stem}.jpg"] = PHOTO
        files |= {f"{mask}.png": indexed(things, values)} if things else {}
    dataset = load(tmp_path, files, format=format if seed % 2 else None, purpose="inspect")
    assert (dataset.format, dataset.has_good_parts) == (format, True)
    assert tags(dataset) == {
        stem: {"defect"} if things else set() for stem, things in images.items()
    }
    for sample in dataset.samples:
        if things := images[sample.image.stem]:
            expected = np.any([thing.mask for thing in things], 0)
            assert np.array_equal(sample.read_masks().by_class["defect"], expected)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["rle", "polygons", "yolo"])
def test_writers_keep_holes_islands_and_negatives(tmp_path, kind, seed):
    noise = np.random.default_rng(seed).random((2, HEIGHT, WIDTH)) < 0.15 * (seed + 1)
    instances = [Instance("cat", Rle.encode(noise[0])), Instance("cat", Rle.encode(noise[1]), True)]
    void, boxed = box(0, 0, 9, 9), Box("dog", 4, 6, 10, 12)
    categories = [coco.Category(id=1, name="cat"), coco.Category(id=2, name="dog")]
    with (
        yolo_writer(tmp_path, ["cat", "dog"])
        if kind == "yolo"
        else coco.writer(tmp_path / "l.json", categories, polygons=kind == "polygons")
    ) as add:
        add(Record("in/a.jpg", SIZE, instances, [boxed], Rle.encode(void)))
        add(Record("z.jpg", SIZE))
    dataset = load(tmp_path, photos(["in/a", "z"]))
    assert tags(dataset) == {"a": {"cat", "dog"}, "z": set()}
    sample = dataset.samples[0]
    assert [one.mask for one in sample.read_instances()] == [one.mask for one in instances]
    assert list(vars(sample.boxes[0]).values())[1:] == pytest.approx([4, 6, 10, 12], abs=1e-3)
    if kind != "yolo":
        assert sample.read_instances() == instances
        assert np.array_equal(sample.read_masks().void, void & ~noise.any(0))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_and_instances_turn_with_their_photo(tmp_path, orientation):
    categories = [coco.Category(id=1, name="cat"), coco.Category(id=2, name="dog")]
    with coco.writer(tmp_path / "l.json", categories) as add:
        instance = Instance("cat", Rle.encode(box(4, 6, 14, 18)))
        add(Record("a.jpg", SIZE, [instance], [Box("dog", 4, 6, 10, 12)]))
    [sample] = load(write(tmp_path, {"a.jpg": photo(orientation)})).samples
    [turned] = sample.read_instances()
    assert np.array_equal(turned.mask.decode(), sample.read_masks().by_class["cat"])
    assert sample.boxes == (Box("dog", *turned.mask.bbox()),)
