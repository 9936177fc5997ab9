import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from everseg_cascade.images.drawing import colour
from everseg_cascade.images.photo import Size
from everseg_cascade.masks.crops import Crop
from everseg_cascade.masks.rle import Rle
from tests.console.actions import button, choose, deliver, go, saved
from tests.console.conftest import KEY
from tests.support import ASTRONAUT, CAT
from tests.support.classes import renamed


def masks(page):
    return page.get_by_role("list", name="Masks")


def test_a_key_is_asked_for_and_a_dropped_photo_is_answered(stranger, server):
    page = stranger
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    page.get_by_label("API key").fill("wrong ключ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    deliver(page, "drop", "cat.jpg", CAT.read_bytes())
    expect(masks(page)).to_contain_text("cat")
    expect(page.get_by_role("list", name="Tags")).to_contain_text("cat (present)")
    expect(page.get_by_role("list", name="Routed")).to_contain_text("cat")
    assert " ms" in page.get_by_role("article").get_by_role("status").inner_text()
    shown = page.locator("canvas.mask:visible").count()
    masks(page).get_by_role("checkbox").first.uncheck()
    expect(page.locator("canvas.mask:visible")).to_have_count(shown - 1)


def test_a_format_that_browsers_lack_is_shown_and_a_bad_file_is_named(page):
    deliver(page, "paste", "notes.txt", b"plain text")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt: Not an image")
    choose(page, "Choose photos", saved(Image.open(CAT), "scan.tif", sideways=True))
    expect(masks(page)).to_contain_text("cat")
    photo = page.get_by_role("article").get_by_alt_text("scan.tif")
    expect(photo).to_have_js_property("naturalWidth", Image.open(CAT).width)


def test_objects_are_counted_a_cut_is_tried_and_a_photo_is_taken_off(page):
    page.route("**/v1/segment?*", lambda route: None, times=1)  # The first photo's request hangs.
    button(page, "A cat").click()
    page.get_by_role("article").wait_for()
    choose(page, "Add photos", ASTRONAUT)
    page.get_by_role("combobox", name="Show").select_option("objects")
    expect(page.get_by_role("list", name="Objects")).to_contain_text("person× 1")
    page.get_by_role("slider", name="Confidence").fill("1")
    expect(page.get_by_text("Nothing that this release knows")).to_be_visible()
    expect(page.get_by_label("Make 100% the setting of")).to_be_visible()
    button(page, "Take this photo off").click()
    expect(page.get_by_role("group", name="Photos").get_by_role("img")).to_have_count(1)


def test_thousands_of_objects_share_a_canvas_and_a_limit_that_was_met_is_said(page):
    size, fields = Size(451, 300), {"label": "cat", "id": 8, "layer": "default", "confidence": 1}
    squares = [Crop(np.ones((6, 6), bool), n % 70 * 6, n // 70 * 6) for n in range(3000)]
    objects = [
        fields | {"area": 36, "mask": Rle.from_crop(one, size).model_dump()} for one in squares
    ]
    answer = {"release": 1, "truncated": ["cat"], "counts": {"cat": 3000}, "instances": objects}
    page.route(
        "**/v1/instances?*",
        lambda route: route.fulfill(response=route.fetch(), json=answer | size._asdict()),
    )
    button(page, "A cat").click()
    expect(masks(page)).to_contain_text("cat")
    expect(page.get_by_text("met a limit")).to_have_count(0)
    page.get_by_role("combobox", name="Show").select_option("objects")
    expect(page.get_by_text("This photo met a limit for cat. The count may be")).to_be_visible()
    expect(page.locator(".mask-label")).to_have_count(0)
    drawn = page.locator("canvas.mask").evaluate("canvas => canvas.toDataURL()")
    picture = Image.open(io.BytesIO(base64.b64decode(drawn.split(",")[1])))
    centres = np.asarray(picture.resize(size, Image.Resampling.NEAREST))[3:252:6, 3:420:6]
    assert centres[..., 3].all()
    assert all(np.diff(centres, axis=axis).any(2).all() for axis in (0, 1))


def test_two_releases_side_by_side(page, server):
    before = server.admin.get("/v1/classes").json()["release"]
    server.admin.post("/v1/admin/classes?layer=twin", content=renamed("cat", "<b>moggy"))
    button(page, "A cat").click()
    go(page, "Releases")
    button(page, f"Compare with release {before}").click()
    expect(page.get_by_text(f"Only in release {before + 1}: <b>moggy.")).to_be_visible()
    expect(masks(page)).to_have_count(2)
    expect(masks(page).last).not_to_contain_text("moggy")


def test_every_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    button(page, "A cat").click()
    page.get_by_label("Something missing?").fill("W" * 200)
    button(page, "Label it").click()
    expect(page.get_by_label("Painting area")).to_be_visible()
    for name in ("Classes", "Releases", "Review", "Try", "Teach"):
        go(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name


def test_colours_are_the_servers(page):
    script = """async () => {
        const { channels } = await import("./console/js/format.js");
        return Array.from({ length: 2000 }, (_, id) => channels(id));
    }"""
    assert page.evaluate(script) == [list(colour(class_id)) for class_id in range(2000)]


@pytest.fixture
def reread(page):
    script = """async ([mask, width, height]) => {
        const runs = await import("./console/js/runs.js");
        const size = { width, height };
        const drawn = runs.canvasToRuns(runs.segmentToCanvas({ mask }, size));
        const written = runs.toRle(runs.bitsToRuns(runs.runsToBits(drawn, size)), size, size);
        return runs.fromRle(written, size);
    }"""

    def through_the_browser(mask, height, width):
        edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        rle = Rle.from_edges([edges], Size(*mask.shape[::-1]))
        runs = page.evaluate(script, [rle.model_dump(mode="json"), width, height])
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T

    return through_the_browser


def test_masks_are_read_exactly_and_reduced_in_place(reread):
    rng = np.random.default_rng(0)
    for share in (0, 0.002, 0.5, 0.998, 1):
        mask = rng.random(rng.integers(1, 90, 2)) < share
        assert np.array_equal(reread(mask, *mask.shape), mask)
        assert np.array_equal(reread(mask.repeat(3, 0).repeat(3, 1), *mask.shape), mask)
