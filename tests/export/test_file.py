"""An exported file answers as the server does, on ONNX Runtime alone."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import everseg
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Addition, Registry
from tests.conftest import copy_registry
from tests.support import ASTRONAUT, CAT, ROOT, iou, need
from tests.support.browser import chromium
from tests.support.classes import renamed
from tests.support.discs import field
from tests.support.processes import run

HIGH = {"format": 3, "settings": {"detail": "high"}}
WEB = Path(__file__).with_name("node_modules") / "onnxruntime-web" / "dist"
PHOTOS = {
    "cat": np.asarray(Image.open(CAT)),
    "astronaut": np.asarray(Image.open(ASTRONAUT)),
    "six tiles": np.asarray(field(7, 90, 800, 448)[0]),
    "no discs": np.asarray(field(8, 0)[0]),
    "a sliver": np.asarray(Image.open(CAT))[:1, :3],
}


@pytest.fixture(scope="module")
def registry(starter_template, variant, tmp_path_factory):
    """The starters, and one of each thing that the graph treats apart."""
    folder = copy_registry(starter_template, tmp_path_factory.mktemp("export") / "registry")
    additions = [
        Addition(variant("disc")),
        Addition(variant("reader", tokens=1, zoom=[1]), "readers"),
        Addition(variant("sharer", tokens=2, zoom=[1]), "readers"),
        Addition(renamed("person", "close", **HIGH), "people"),
        Addition(renamed("cat", "feline", head_kind=None)),
    ]
    Registry.open(folder).register(additions)
    return folder


@pytest.fixture(scope="module")
def model(registry):
    return everseg.open(registry)


@pytest.fixture(scope="module")
def file(registry):
    done = run(
        "export",
        "--format",
        "onnx",
        "--out",
        registry.parent / "model.onnx",
        "--registry",
        registry,
    )
    assert done.returncode == 0, done.stderr
    return registry.parent / "model.onnx"


def answerer(model):
    """Gives each layer's label map, and each class's confidence and presence."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    meta = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}

    def answer(image):
        labels, *tags = session.run(None, {"image": image})
        maps = dict(zip(meta["layers"], labels, strict=True))
        return maps, dict(zip(meta["names"], zip(*tags, strict=True), strict=True))

    return answer, meta


@pytest.fixture(scope="module")
def whole(file):
    return answerer(file)


def assert_alike(answer, model, image, **options):
    maps, tags = answer(image)
    served = model.segment(image, scale=1, **options)
    for layer, labels in maps.items():
        expected = served.label_map(layer)
        assert labels.shape == expected.shape
        assert (labels != expected).sum() <= 0.03 * np.count_nonzero(expected), layer
    for tag in model.tags(image, classes=list(tags), scale=1).tags:
        assert tags[tag.label][:2] == (pytest.approx(tag.confidence, abs=0.02), tag.present), tag
    return {segment.label for segment in served.segments}


@pytest.mark.parametrize(
    ("photo", "held"),
    [
        ("cat", {"cat"}),
        ("astronaut", {"person", "close"}),
        ("six tiles", {"disc", "reader", "sharer"}),
        ("no discs", set()),
        ("a sliver", set()),
    ],
)
def test_a_whole_release(whole, model, photo, held):
    assert assert_alike(whole[0], model, PHOTOS[photo]) >= held


def test_it_is_valid_and_describes_itself(file, whole, registry):
    onnx.checker.check_model(file)
    entries = sorted(Registry.open(registry).release().classes, key=lambda entry: entry.id)
    assert whole[1] == {
        "names": [entry.name for entry in entries],
        "ids": [entry.id for entry in entries],
        "class_layers": [entry.layer for entry in entries],
        "layers": ["default", "readers", "people"],
        "release": 2,
    }


def test_classes_that_are_not_named_still_compete(model):
    answer, meta = answerer(model.export("DOG", "person", format="onnx"))
    assert meta["names"] == ["dog", "person"]
    assert assert_alike(answer, model, PHOTOS["cat"], classes=meta["names"]) == set()
    assert assert_alike(answer, model, PHOTOS["astronaut"], classes=meta["names"]) == {"person"}


def test_in_fp32_it_has_every_patch(starter_template):
    model = everseg.open(starter_template, precision="fp32")
    assert assert_alike(answerer(model.export(format="onnx"))[0], model, PHOTOS["cat"]) == {"cat"}


def test_a_class_that_only_tags_has_no_label_map(model):
    maps, tags = answerer(model.export("feline", format="onnx"))[0](PHOTOS["cat"])
    assert (maps, tags["feline"][1]) == ({}, True)


def test_without_its_router_a_head_without_tokens_needs_no_backbone(model):
    data = model.export("disc", format="onnx", without_router=True, scale=2)
    image, numbers = field(3, 12)
    maps, tags = answerer(data)[0](np.asarray(image.resize((512, 384))))
    assert len(data) < 1e6 and tags["disc"][1]
    assert iou(maps["default"] > 0, numbers.repeat(2, 0).repeat(2, 1) > 0) > 0.85


def test_without_its_router_a_patch_head_runs_on_any_photo(empty_registry):
    Registry.open(empty_registry).register([Addition(renamed("cat", "shy", threshold=1))])
    model, cat = everseg.open(empty_registry), PHOTOS["cat"]
    maps, _ = answerer(model.export(format="onnx", without_router=True))[0](cat)
    assert model.segment(cat).routed == []
    assert iou(maps["default"] > 0, model.segment(cat, threshold=0).segments[0].mask) > 0.99


def test_what_cannot_go_in_is_refused_by_name_and_nothing_is_written(registry, tmp_path):
    folder = copy_registry(registry, tmp_path / "registry")
    Registry.open(folder).set("disc", ClassSettings(min_area=9))
    options = ["--format", "onnx", "--without-router", "--out", tmp_path / "new" / "a.onnx"]
    done = run("export", *options, "--registry", folder)
    assert (done.returncode, (tmp_path / "new").exists()) == (2, False)
    assert re.findall(r"'(\w+)'", done.stderr) == ["disc", "feline"]


@pytest.mark.parametrize("kind", ["onnx", "everseg"])
def test_it_replaces_only_its_own_files(registry, tmp_path, kind):
    command = ["export", "disc", "--format", kind, "--out", tmp_path, "--registry", registry]
    command += ["--without-router"] * (kind == "onnx")
    assert [run(*command).returncode for _ in range(2)] == [0, 0]
    (file := tmp_path / f"disc.{kind}").write_bytes(b"someone's own model")
    assert (run(*command).returncode, file.read_bytes()) == (2, b"someone's own model")


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["yeti"], {"format": "onnx"}, "no class 'yeti'"),
        (["disc"], {"format": "onnx", "scale": float("nan")}, "scale"),
        (["cat", "dog"], {}, "one class"),
        (["cat"], {"without_router": True}, "one class"),
    ],
)
def test_a_mistake_is_named(model, names, options, cause):
    with pytest.raises(everseg.Error, match=cause):
        model.export(*names, **options)


def example(language, file):
    shutil.copy(CAT, file.with_name("photo.jpg"))
    [code] = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    assert len(code.splitlines()) <= 10
    return code


def test_the_manuals_python(file, model):
    alone = "import sys; sys.modules.update(everseg=None, everseg_cascade=None, onnx=None)\n"
    command = [sys.executable, "-c", alone + example("python", file)]
    said, area = subprocess.check_output(command, cwd=file.parent, text=True).rsplit(" ", 1)
    assert said == "['cat' 'feline'] (3, 300, 451)"
    assert int(area) == pytest.approx(model.segment(CAT).segments[0].area, rel=0.01)


def test_the_manuals_python_does_not_clip_a_deep_photo(file):
    command = [sys.executable, "-c", example("python", file)]
    Image.new("I;16", (64, 48), 4000).save(file.with_name("photo.jpg"), "PNG")
    done = subprocess.run(command, cwd=file.parent, capture_output=True, text=True)
    assert not done.stdout and "16-bit" in done.stderr


def test_the_manuals_javascript_in_a_browser(file, model):
    need(WEB.is_dir(), "`npm install` in tests/export")
    (file.parent / "web").symlink_to(WEB)
    script = f'<script src="/web/ort.min.js"></script><script type="module">{example("js", file)}'
    (file.parent / "index.html").write_text(f"{script}</script>")
    handler = partial(SimpleHTTPRequestHandler, directory=file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium() as browser:
        Thread(target=server.serve_forever, daemon=True).start()
        page, said = browser.new_page(), []
        page.on("pageerror", lambda error: page.evaluate("console.log", error.message))
        for photo in (Image.open(CAT), Image.fromarray(PHOTOS["six tiles"])):
            photo.save(file.with_name("photo.jpg"), "PNG")
            with page.expect_console_message(
                lambda line: line.type == "log", timeout=240_000
            ) as line:
                page.goto(f"http://127.0.0.1:{server.server_port}")
            said.append((line.value.text, model.segment(photo, scale=1)))
        server.shutdown()
    for text, served in said:
        ids, shape, area = text.split()
        assert set(ids.split(",")) == {str(one.id) for one in served.segments}, text
        assert shape == f"3,{served.height},{served.width}"
        assert int(area) == pytest.approx(sum(one.area for one in served.segments), rel=0.03)
