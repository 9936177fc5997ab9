import pytest

from everseg_core.errors import Error
from tests.datasets.building import PHOTO, load, tags, warned

IMAGES = {f"images/{stem}.jpg": PHOTO for stem in "abc"}


@pytest.mark.parametrize(
    "table",
    [
        "file,labels\na.jpg,cat;hot dog\nb.jpg,cat\nc.jpg,\n",
        'file,labels\na.jpg,"cat, hot dog"\nb.jpg,Cat\nc.jpg\n',
        "file,labels\na.jpg,cat,hot dog\nb.jpg,cat\nc.jpg,background\n",
        "\ufeffsep=;\r\nTags;Image\r\ncat|hot dog;images\\a.jpg\r\n;\r\ncat;b\r\n;C.JPG\r\n",
        "a.jpg,cat\na.jpg,hot dog\nb.jpg,cat\nc.jpg,",
        ",path,tags\n0,a.jpg,\"['cat', 'hot dog']\"\n1,b.jpg,['cat']\n2,c.jpg,[]",
        "filename, cat, hot dog\na.jpg, 1E+00, 1\nb.jpg, 1.00E+00, 0\nc.jpg, 0, 0",
        "id\tfilename\tcat\thot dog\n0\ta.jpg\tTRUE\t1.0\n1\tb.jpg\tyes\t\n2\tc.jpg\tFALSE\t0",
    ],
)
def test_forms(tmp_path, table):
    dataset = load(tmp_path, IMAGES | {"labels.csv": table})
    assert tags(dataset) == {"a": {"cat", "hot dog"}, "b": {"cat"}, "c": set()}
    assert dataset.tag_only == {"cat", "hot dog"}


@pytest.mark.parametrize(
    "tables",
    [
        {"all.csv": "file,label,split\na.jpg,cat,train\nb.jpg,cat,Valid"},
        {"train.csv": "file,label\na.jpg,cat", "val.csv": "file,label\nb.jpg,cat"},
    ],
)
def test_splits(tmp_path, tables):
    assert list(tags(load(tmp_path, IMAGES | tables))) == ["a"]
    assert list(tags(load(tmp_path, purpose="evaluate"))) == ["b"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,label\na.jpg,cat\nd.jpg,cat", "line 3: the image 'd.jpg' is missing"),
        ("file,cat\na.jpg,1\nb.jpg,0\nc.jpg,maybe", "line 4: 'maybe' is neither 0 nor 1"),
        ("file,breed,owner\na.jpg,pug,Ann", "title the column of tags"),
        ("file,label\na.jpg,café".encode("cp1252"), "the file is not UTF-8"),
        ("file,label\nx.jpg,cat", "not labels for these images"),
    ],
)
def test_faults(tmp_path, table, message):
    with pytest.raises(Error, match=f"labels.csv: {message}"):
        load(tmp_path, IMAGES | {"labels.csv": table}, names=["cat"])


@pytest.mark.parametrize("cell", ['"bottle, glass"', "bottle, glass"])
def test_a_comma_is_part_of_a_box_s_label(tmp_path, cell):
    table = f"file,xmin,ymin,xmax,ymax,label\na.jpg,1,1,4,4,{cell}\nb.jpg,1,1,4,4,cup\nc.jpg"
    dataset = load(tmp_path, IMAGES | {"labels.csv": table})
    assert tags(dataset) == {"a": {"bottle, glass"}, "b": {"cup"}, "c": set()}


def test_a_box_may_have_decimal_commas(tmp_path):
    table = "file;label;xmin;ymin;xmax;ymax\na.jpg;cat;1,5;2;20,25;21\nb.jpg;cat;1;2;1,020;21"
    dataset = load(tmp_path, IMAGES | {"labels.csv": table})
    [one], unclear = (sample.boxes for sample in dataset.samples[:2])
    assert (one.x, one.width, unclear) == (1.5, 18.75, ())
    assert warned(dataset, "no readable box")
