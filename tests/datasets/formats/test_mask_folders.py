import numpy as np
import pytest
from PIL import Image, ImageFilter

from everseg_core.errors import Error
from tests.datasets.building import (
    PHOTO,
    box,
    encoded,
    load,
    paletted,
    photo,
    stripes,
    warned,
)

RED, GREEN = (200, 0, 0), (0, 200, 0)
WHITE = stripes(255, 255)


def pair(mask, **others):
    return {"images/a.jpg": PHOTO, "masks/a.png": mask} | others


@pytest.mark.parametrize(
    "mask",
    [
        WHITE,
        WHITE > 0,
        stripes(1, 1),
        stripes(RED, RED),
        stripes(65535, 65535, dtype=np.uint16),
        stripes((0, 0, 0, 255), (0, 0, 0, 255), (9, 9, 9, 0)),
        stripes((255, 255, 255, 255), (255, 255, 255, 255), (255, 255, 255, 0)),
        paletted(stripes(1, 1), [(255, 255, 255), (0, 0, 0)]),
        encoded(Image.fromarray(WHITE).convert("RGB"), "JPEG", quality=60),
        encoded(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1))),
        stripes(1, 2),
        stripes(255, 300, dtype=np.uint16),
    ],
    ids=lambda mask: type(mask).__name__,
)
def test_one_name_names_binary_and_instance_masks(tmp_path, mask):
    masks = load(tmp_path, pair(mask), names=["cat"]).samples[0].read_masks()
    assert np.array_equal(masks.by_class["cat"], box(0, 0, 40, 6))
    assert masks.void is None


def test_without_a_name(tmp_path):
    with pytest.raises(Error, match="--class"):
        load(tmp_path, pair(WHITE))
    assert load(tmp_path, purpose="inspect").pixels == {"foreground": 240}
    assert load(tmp_path, pair(stripes(3, 7, 255))).pixels == {"3": 120, "7": 120}
    assert load(tmp_path, names=["7"]).pixels["7"] == 120
    assert warned(load(tmp_path, names=["cat"]), "3, 7", "instances of 'cat'")


@pytest.mark.parametrize(
    ("name", "table", "mask"),
    [
        ("classes.txt", "background\ncat\nbig dog", stripes(1, 2, 2)),
        ("classes.txt", "cat\r\nbig dog\r\n", stripes(1, 2, 2)),
        ("labels.txt", "__ignore__\n_background_\ncat\nbig dog", stripes(1, 2, 2)),
        ("classes.txt", "4: cat\n9: big dog", stripes(4, 9, 9)),
        ("id2label.json", {"0": "background", "4": "cat", "9": "big dog"}, stripes(4, 9, 9)),
        ("_classes.csv", "Pixel Value, Class\n0, background\n4, cat\n9, big dog", stripes(4, 9, 9)),
        ("label_colors.txt", "200 0 0\tcat\n0 200 0\tbig dog", stripes(RED, GREEN, GREEN)),
        ("colours.json", {"cat": RED, "big dog": "#00c800"}, stripes(RED, GREEN, GREEN)),
        (
            "class_dict.csv",
            "\ufeffMy classes;;;\r\nName;R;G;B\r\n;;;\r\ncat;200;0;0\r\nbig dog; 0; 200; 0\r\n",
            stripes(RED, GREEN, GREEN),
        ),
    ],
)
def test_label_maps(tmp_path, name, table, mask):
    assert load(tmp_path, pair(mask) | {name: table}).pixels == {"cat": 120, "big dog": 240}


def test_the_order_of_json_keys_is_not_the_order_of_classes(tmp_path):
    table = '{"2": "dog", "1": "cat", "0": "background"}'
    files = {"id2label.json": table, "images/a.jpg": PHOTO, "masks/a.png": stripes(1, 2)}
    assert load(tmp_path, files).classes == ("cat", "dog")


def test_255_is_the_class_of_binary_masks_even_with_a_label_map(tmp_path):
    assert load(tmp_path, pair(WHITE) | {"classes.txt": "background\ncat"}).pixels == {"cat": 240}


@pytest.mark.parametrize(("stripe_count", "void"), [(9, 120), (2, 0)])
def test_unlabelled_is_void_unless_it_is_most_of_the_image(tmp_path, stripe_count, void):
    table = "name,r,g,b\nunlabelled,0,0,0\ncat,200,0,0\ndog,0,200,0"
    dataset = load(tmp_path, pair(stripes(*[RED] * stripe_count)) | {"classes.csv": table})
    masks = dataset.samples[0].read_masks()
    assert (0 if masks.void is None else masks.void.sum()) == void


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/1.jpg", "masks/{}/1.png"),
        ("{}/img/image_1.jpg", "{}/gt/mask_1.png"),
        ("{}/1.jpg", "{}_labels/1_L.png"),
        ("{}/1.jpg", "{}annot/1.png"),
        ("{}/1.jpg", "{}/1_mask.png"),
        ("{}/1.jpg", "{}/1.png"),
        ("{}/images/1.jpg", "{}/masks/1.jpg.png"),
        ("images/{0}/{0}1.jpg", "masks/{0}1.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    files = {image.format(split): PHOTO for split in ("train", "val")}
    files |= {mask.format("train"): stripes(255), mask.format("val"): WHITE}
    assert load(tmp_path, files, names=["cat"]).pixels == {"cat": 120}
    assert load(tmp_path, names=["cat"], purpose="evaluate").pixels == {"cat": 240}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (pair(WHITE[:20]), "masks/a.png: the labels are 40x20, but the image a.jpg is 40x30"),
        (pair(WHITE) | {"masks/b.png": WHITE}, "masks/b.png: no image"),
        (pair(WHITE) | {"masks/a_mask.png": WHITE}, "images/a.jpg: it has several masks"),
        (pair(encoded(Image.fromarray(stripes(90, 90, 255)), "JPEG")), "must be black and white"),
        (pair(stripes(1, 5)) | {"classes.txt": "background\na\nb"}, "no class has: 5"),
        (pair(stripes(1)) | {"classes.txt": "a\nb\nc"}, "classes.txt: the masks do not show"),
        (pair(stripes(1)) | {"classes.txt": "é".encode("cp1252")}, "classes.txt: .* UTF-8"),
        (pair(stripes(RED)) | {"classes.csv": "name,r,g,b\na,1,2,300"}, "line 2: '300'"),
    ],
)
def test_faults(tmp_path, files, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, files, names=["cat"])


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1)])
def test_a_mask_of_the_stored_size_turns_with_its_photo(tmp_path, orientation, turns):
    dataset = load(tmp_path, pair(WHITE) | {"images/a.jpg": photo(orientation)}, names=["cat"])
    assert np.array_equal(
        dataset.samples[0].read_masks().by_class["cat"], np.rot90(WHITE > 0, turns)
    )


def test_numbered_masks_give_instances(tmp_path):
    [sample] = load(tmp_path, pair(stripes(1, 2, 1)), names=["cat"]).samples
    assert [(one.label, one.mask.area()) for one in sample.read_instances()] == [
        ("cat", 240),
        ("cat", 120),
    ]
    assert load(tmp_path, pair(WHITE), names=["cat"]).samples[0].read_instances is None
