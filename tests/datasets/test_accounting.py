"""Every file that could be a label is read or named, and a guess is refused."""

import io
import zipfile

import numpy as np
import pytest
import tifffile

from everseg_core.errors import Error
from everseg_datasets import Box
from tests.datasets.building import PHOTO, load, stripes, tags, warned
from tests.datasets.formats.test_coco import document
from tests.datasets.formats.test_label_studio import POINTS, result, task
from tests.datasets.formats.test_yolo import POLYGON

RED, GREEN = (200, 0, 0), (0, 200, 0)
ONE, TWO = stripes(255), stripes(255, 255)
IMAGES = {"images/a.jpg": PHOTO, "images/b.jpg": PHOTO}
FOLDERS = {"cat/a.jpg": PHOTO, "dog/b.jpg": PHOTO}
MASKS = {"crack": 120, "rust": 240}
SHAPES = {"crack": 90, "rust": 90}
REGION = result("polygonlabels", points=POINTS, polygonlabels=["crack"])


def line(index, end=""):
    return f"{index}{POLYGON[1:].rstrip()}{end}\n"


def beside(first, second):
    return {"a.jpg": PHOTO, "a.txt": line(first), "b.jpg": PHOTO, "b.txt": line(second)}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def labelme_folder(name, mask):
    files = {"img.png": PHOTO, "label.png": mask, "label_viz.png": PHOTO}
    return under(f"{name}_json", files | {"label_names.txt": f"_background_\n{name}"})


def export(name, names):
    return under(name, {"train/images/p.jpg": PHOTO, "train/labels/p.txt": line(0)} | names)


READ = {
    "camvid": (
        {"default/a.jpg": PHOTO, "defaultannot/a.png": stripes(RED, GREEN, GREEN)}
        | {"label_colors.txt": "0 0 0 background\n200 0 0 crack\n0 200 0 rust"},
        MASKS,
    ),
    "a map a folder": (
        labelme_folder("crack", stripes(1)) | labelme_folder("rust", stripes(1, 1)),
        MASKS,
    ),
    "two exports": (
        export("x", {"data.yaml": "train: ../train/images\nnames: [crack]"})
        | export("y", {"classes.txt": "rust"}),
        SHAPES,
    ),
    "blank line": (beside(0, 2) | {"obj.names": "crack\n\nrust\n"}, SHAPES),
    "hash line": (beside(1, 2) | {"classes.txt": "#1 bolt\ncrack\nrust\n"}, SHAPES),
    "blank line, masks": (
        {"a.jpg": PHOTO, "a.png": stripes(1, 3, 3), "classes.txt": "background\ncrack\n\nrust"},
        MASKS,
    ),
    "labels.txt": (beside(0, 1) | {"labels.txt": "crack\nrust"}, SHAPES),
    "capitals": (
        {"Images/a.jpg": PHOTO, "Labels/a.txt": line(0) + line(1)}
        | {"ImageSets/train.txt": "H:/ds/Images/a.jpg"}
        | {"ds.yaml": "train: H:/ds/ImageSets/train.txt\nnames: [crack, rust]"},
        SHAPES,
    ),
    "track ids": (
        {"a.jpg": PHOTO, "a.txt": line(0, " 1") + line(1, " 17"), "classes.txt": "crack\nrust"},
        SHAPES,
    ),
    "folder a class": (IMAGES | {"masks/crack/a.png": ONE, "masks/rust/a.png": TWO}, MASKS),
    "named folders": (IMAGES | {"crack_masks/a.png": ONE, "rust_masks/b.png": TWO}, MASKS),
    "folder an image": (IMAGES | {"masks/b/crack.png": ONE, "masks/b/rust.png": TWO}, MASKS),
    "ending a class": (
        IMAGES | {"masks/a_class_crack.png": ONE, "masks/b_class_rust.png": TWO},
        MASKS,
    ),
    "endings beside the photo": ({"a.jpg": PHOTO, "a_crack.png": ONE, "a_rust.png": TWO}, MASKS),
    "frames of two films": (
        {f"JPEGImages/{film}/0.jpg": PHOTO for film in "xy"}
        | {"Annotations/x/0.png": stripes(1), "Annotations/y/0.png": stripes(2, 2)}
        | {"labels.txt": "background\ncrack\nrust"},
        MASKS,
    ),
    "darknet's folders": (
        {"JPEGImages/a.jpg": PHOTO, "labels/a.txt": line(0) + line(1), "obj.names": "crack\nrust"},
        SHAPES,
    ),
    "confidences and track ids": (
        {"a.jpg": PHOTO, "a.txt": line(0, " 0.9 1"), "b.jpg": PHOTO, "b.txt": line(1, " 0.8 2")}
        | {"classes.txt": "crack\nrust"},
        SHAPES,
    ),
    "a spreadsheet's numbers": (
        {"a.jpg": PHOTO, "a.png": stripes(1, 128, 128)}
        | {"classes.csv": "id,name\n1.00,crack\n1.28E+02,rust"},
        MASKS,
    ),
    "ADE20K's table, saved again": (
        {"images/training/a.jpg": PHOTO, "annotations/training/a.png": stripes(1, 2, 2)}
        | {"objectInfo150.txt": '"Name"\t"Idx"\n"crack, gap"\t"1"\n"rust"\t"2"'},
        MASKS,
    ),
    "train ids": (
        {"leftImg8bit/t_0_leftImg8bit.png": PHOTO}
        | {"gtFine/t_0_gtFine_labelTrainIds.png": stripes(13, 255)},
        {"road": 960, "car": 120},
    ),
    "numbered endings": (
        IMAGES | {"masks/a_crack_1.png": ONE, "masks/a_rust_1.png": ONE, "masks/a_rust_2.png": TWO},
        MASKS,
    ),
    "batches": (
        IMAGES
        | {"masks/may/a.png": stripes(1), "masks/june/b.png": stripes(2, 2)}
        | {"classes.txt": "background\ncrack\nrust"},
        MASKS,
    ),
    "data.yaml": (
        {"images/a.jpg": PHOTO, "pngs/a.png": stripes(1, 2, 2, 255)}
        | {"data.yaml": "masks_dir: pngs\nnames: [wall, crack, rust]"},
        MASKS | {"wall": 720},
    ),
    "maps that agree": (
        {"a.jpg": PHOTO, "a.png": stripes(1, 2, 2), "classes.txt": "crack\nrust"}
        | {"id2label.json": {"0": "background", "1": "crack", "2": "rust"}},
        MASKS,
    ),
    "sanitised upload": (
        {"wall (1).jpg": PHOTO, "e.json": [task(REGION, image="/data/0a1b2c3d-wall_1.jpg")]},
        {"crack": 90},
    ),
    "numbered points": (
        {
            "a.jpg": PHOTO,
            "a.xml": "<annotation><object><name>crack</name><polygon><x1>0</x1><y1>0</y1><x2>9</x2>"
            "<y2>0</y2><x3>9</x3><y3>10</y3><x4>0</x4><y4>10</y4></polygon></object></annotation>",
        },
        {"crack": 90},
    ),
}


@pytest.mark.parametrize("asked", [[], ["crack"]])
@pytest.mark.parametrize(("files", "pixels"), READ.values(), ids=READ)
def test_read(tmp_path, files, pixels, asked):
    assert load(tmp_path, files, names=asked).pixels == pixels


REFUSED = {
    "masks in an unknown layout": (
        {"x/1.jpg": PHOTO, "y/1.png": ONE},
        r"look like masks \(y/1.png\).*--format masks.*--format class-folders",
    ),
    "masks among bare images": (
        {"1.jpg": PHOTO, "1.gif": ONE},
        "look like masks.*--format images",
    ),
    "a document that names the images": (
        FOLDERS | {"notes.json": {"cat/a.jpg": [1, 2]}},
        "notes.json: not labels.*--format class-folders",
    ),
    "arrays": (FOLDERS | {"cat/a.npy": "x"}, "cat/a.npy: this is an array.*PNG"),
    "run lengths": (
        IMAGES | {"t.csv": "ImageId,ClassId,EncodedPixels\na.jpg,1,156 10"},
        "the column 'EncodedPixels'.*COCO",
    ),
    "shapes in a table": (
        IMAGES | {"t.csv": 'annotation_id,image,label\n1,a.jpg,"[{""points"": [[1, 2]]}]"'},
        "the column 'label'.*full JSON",
    ),
    "run lengths by another name": (
        IMAGES | {"t.csv": "id,class,predicted\na,bowel,1 3 10 5"},
        "the column 'predicted'",
    ),
    "a column a coordinate": (
        IMAGES | {"t.csv": "image,label,x1,y1,x2,y2,x3,y3\na.jpg,cat,1,2,3,4,5,6"},
        "the column 'x3'",
    ),
    "an empty list of names": (beside(0, 1) | {"classes.txt": ""}, "names no classes"),
    "json-min": (IMAGES | {"e.json": [{"image": "a.jpg", "annotation_id": 1}]}, "MIN.*full JSON"),
    "brushes": (IMAGES | {"x/task-1-annotation-1-by-1-tag-a-0.png": ONE}, "brushes.*full JSON"),
    "via": (IMAGES | {"v.json": {"a.jpg": {"regions": [{"shape_attributes": {}}]}}}, "VIA.*COCO"),
    "video": (IMAGES | {"a.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
    "trimaps": ({"images/a.jpg": PHOTO, "masks/a.png": stripes(1, 2) + 1}, "not instances"),
    "lists that disagree": (
        beside(0, 1) | {"classes.txt": "rust\ncrack", "data.yaml": "names: [crack, rust]"},
        "data.yaml and classes.txt disagree",
    ),
    "maps that disagree": (
        {"a.jpg": PHOTO, "a.png": stripes(1), "classes.txt": "1: crack", "labels.txt": "1: rust"},
        "classes.txt and labels.txt disagree",
    ),
    "a folder with no map": (
        labelme_folder("rust", stripes(1)) | {"b/img.png": PHOTO, "b/label.png": stripes(1)},
        "b/label.png has no label map",
    ),
    "an export with no names": (
        export("x", {"data.yaml": "names: [crack]"}) | export("y", {}),
        "y/train/labels/p.txt has no data.yaml",
    ),
    "two uploads": (
        {"1.jpg": PHOTO}
        | {"e.json": [task(REGION, image=f"/data/{code * 8}-1.jpg") for code in "ab"]},
        "aaaaaaaa-1.jpg.*bbbbbbbb-1.jpg",
    ),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(tmp_path, files, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, files, names=["crack"], skip_bad=True)


def test_a_format_or_a_file_settles_it(tmp_path):
    files = REFUSED["masks in an unknown layout"][0]
    assert load(tmp_path / "a", files, names=["crack"], format="masks").pixels == {"crack": 120}
    assert load(tmp_path / "a", format="class-folders").tag_only == {"x", "y"}
    with pytest.raises(Error, match="no labels in the format coco"):
        load(tmp_path / "a", format="coco")
    with pytest.raises(Error, match="choose one of examples, coco, "):
        load(tmp_path / "a", format="cocoa")
    files = beside(0, 0) | {"classes.txt": "rust", "data.yaml": "names: [crack]"}
    assert load(tmp_path / "b", files, format="images", names=["x"]).tag_only == {"x"}
    assert load(tmp_path / "b/classes.txt").pixels == {"rust": 180}


def test_what_is_not_read_is_named(tmp_path):
    files = {"train/a.jpg": PHOTO, "README.txt": "", "masks/a.png": ONE}
    files |= {f"annotations/{kind}_train.json": document() for kind in ("instances", "stuff")}
    files |= {f"boxes/{number}.xml": "" for number in range(7)}
    [warning] = load(tmp_path, files).warnings
    assert warning.endswith(": annotations/stuff_train.json, boxes/*.xml (7 files), masks/a.png")


def test_class_folders_may_have_notes_beside_them(tmp_path):
    dataset = load(tmp_path, FOLDERS | {"info.json": {"version": 2}})
    assert tags(dataset) == {"a": {"cat"}, "b": {"dog"}}
    assert warned(dataset, "could be labels", "info.json")


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,30,cat,4,3,20,15",
        "image,label,x,y,w,h\na.jpg,cat,0.1,0.1,0.4,0.4",
        "a.jpg,4,3,20,15,cat",
    ],
)
def test_a_table_gives_its_boxes(tmp_path, table):
    [sample] = load(tmp_path, IMAGES | {"t.csv": table}).samples
    assert (sample.present, sample.boxes) == ({"cat"}, (Box("cat", 4, 3, 16, 12),))


def test_white_among_greys_is_a_class(tmp_path):
    files = {"images/a.jpg": PHOTO, "masks/a.png": stripes(128, 255, 255)}
    assert load(tmp_path, files).pixels == {"128": 120, "255": 240}


def test_a_name_is_what_it_looks_like(tmp_path):
    dataset = load(tmp_path, beside(0, 1) | {"classes.txt": "a\xa0b\ncafe\u0301"})
    assert dataset.classes == ("a b", "café")


def test_a_merge_of_names_is_said(tmp_path):
    assert warned(load(tmp_path, beside(0, 1) | {"classes.txt": "a\nA"}), "merged", "'A' into 'a'")


def test_pictures_of_boxes_are_not_the_photos(tmp_path):
    files = {"JPEGImages/a.jpg": PHOTO, "AnnotationsVisualization/a.jpg": PHOTO}
    files["Annotations/a.xml"] = "<annotation><object><name>cat</name></object></annotation>"
    assert load(tmp_path, files).samples[0].image == tmp_path / "JPEGImages/a.jpg"


def test_a_stack_is_named(tmp_path):
    stack = io.BytesIO()
    tifffile.imwrite(stack, np.stack([ONE, TWO]), photometric="minisblack")
    files = dict.fromkeys(["images/a.tif", "masks/a.tif"], stack.getvalue())
    assert warned(load(tmp_path, files, names=["cell"]), "first page", "images/a.tif (2 pages)")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_zip_names_with_no_flag(tmp_path, encoding):
    name = "裂缝".encode(encoding)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as opened:
        opened.writestr("Q" * len(name) + "/a.jpg", PHOTO)
        opened.writestr("dog/b.jpg", PHOTO)
    (tmp_path / "d.zip").write_bytes(
        packed.getvalue().replace(b"Q" * len(name) + b"/", name + b"/")
    )
    if encoding == "utf-8":
        assert load(tmp_path / "d.zip").tag_only == {"裂缝", "dog"}
    else:
        with pytest.raises(Error, match="not in the UTF-8 encoding"):
            load(tmp_path / "d.zip")
