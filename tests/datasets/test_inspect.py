import json

from PIL import Image
from typer import Typer
from typer.testing import CliRunner

from everseg.cli.inspect import inspect
from everseg_datasets.drawing import BOXES_ALONE
from tests.datasets.building import PHOTO, write
from tests.datasets.formats.test_yolo import POLYGON, layout


def run(tmp_path, *arguments):
    app = Typer()
    app.command()(inspect)
    folder = write(
        tmp_path / "set", layout(a=POLYGON, b="1 .5 .5 .2 .2") | {"images/b.jpg": PHOTO + b"b"}
    )
    result = CliRunner().invoke(app, [str(folder), *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_json(tmp_path):
    assert json.loads(run(tmp_path, "--json").stdout) == {
        "format": "yolo",
        "split": None,
        "images": 2,
        "classes": {
            "cat": {"images": 1, "pixels": 90, "tag_only": False},
            "dog": {"images": 1, "pixels": 0, "tag_only": True},
        },
        "warnings": [f"{BOXES_ALONE}: dog"],
    }


def test_table_and_preview(tmp_path):
    result = run(tmp_path, "--class", "DOG", "--preview", tmp_path / "new/sheet.jpg")
    assert result.stdout.splitlines()[-2:] == ["class  images  pixels", "dog    1       tags only"]
    assert "--masks-from-boxes" in result.stderr
    assert Image.open(tmp_path / "new/sheet.jpg").format == "JPEG"
