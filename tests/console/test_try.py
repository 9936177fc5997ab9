import base64
import csv
import io
import itertools

import cv2
import numpy as np
from PIL import Image
from playwright.sync_api import expect

from everseg_cascade.objects.measuring import measure
from everseg_core.drawing.pictures import colour
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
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
    expect(page.get_by_role("dialog")).to_have_count(0)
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


def test_thousands_of_objects_are_drawn_apart_tabled_sorted_and_saved(page):
    size = Size(451, 300)
    fields = {"label": "=cat", "id": 8, "layer": "default", "confidence": 1, "scale": 2.0}

    def speck(number):
        crop = Crop(np.ones((4, 4), bool), number % 70 * 6 + 1, number // 70 * 6 + 1)
        mask, measures = Rle.from_crop(crop, size), measure(crop, np.zeros((300, 451, 1)))
        measures = measures.model_dump() | {"area": number * 7 % 3000}
        own = {"area": 16, "bbox": mask.bbox(), "mask": mask.model_dump(), "measures": measures}
        return fields | own

    objects = list(map(speck, range(3000)))
    answer = {"release": 1, "truncated": ["cat"], "counts": {"=cat": 3000}, "instances": objects}
    answer["unchecked"] = ["crack"]
    page.route("**/v1/instances?*", lambda route: route.fulfill(json=answer | size._asdict()))
    button(page, "A cat").click()
    expect(masks(page)).to_contain_text("cat")
    expect(page.get_by_text("reached a limit")).to_have_count(0)
    page.get_by_role("combobox", name="Show").select_option("objects")
    expect(page.get_by_text("This photo reached a limit for cat. The count may be")).to_be_visible()
    expect(page.get_by_role("list", name="Objects")).to_contain_text("× 3,000")
    expect(page.get_by_text("This photo was not checked for crack.")).to_be_visible()
    expect(page.get_by_text("scale 2×")).to_be_visible()
    expect(page.locator(".mask-label")).to_have_count(0)
    drawn = page.locator("canvas.mask").evaluate("canvas => canvas.toDataURL()")
    picture = Image.open(io.BytesIO(base64.b64decode(drawn.split(",")[1])))
    centres = np.asarray(picture.resize(size, Image.Resampling.NEAREST))[3:252:6, 3:420:6]
    assert centres[..., 3].all()
    assert all(np.diff(centres[..., :3], axis=axis).any(2).all() for axis in (0, 1))

    table = page.get_by_role("table", name="Measurements")
    areas = table.locator("tr[aria-rowindex] td:nth-child(4)")
    button(table, "Area").dblclick()
    expect(areas.first).to_have_text("2,999")
    assert areas.count() < 50
    page.locator(".measures").evaluate("box => box.scrollTo(0, box.scrollHeight)")
    expect(areas.last).to_have_text("0")
    expect(areas.last).to_be_in_viewport()
    frame = page.locator(".result .frame")
    frame.click(position=dict.fromkeys("xy", 9 / 451 * frame.bounding_box()["width"]))
    expect(table.locator(".chosen td").first).to_have_text("72")
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [int(row["area"]) for row in rows] == list(range(2999, -1, -1))
    assert (rows[0]["label"], rows[0]["scale"]) == ("'=cat", "2")


def test_a_mask_is_measured_as_the_route_measures_it(page, server):
    choose(page, "Choose photos", CAT)
    page.get_by_label("Measure", exact=True).check()
    page.get_by_label("Pixel size").fill("0.5")
    page.keyboard.press("Enter")
    page.get_by_label("Pixel size").fill("-1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("give a number above 0")
    expect(page.get_by_text("a pixel's side is 0.5")).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    row = next(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    answer = server.admin.post("/v1/segment?refine=true&pixel_size=0.5", content=CAT.read_bytes())
    own = answer.json()["segments"][0]["measures"]
    assert row["pixel_size"] == "0.5"
    assert [float(row[name]) for name in ("area", "max_width")] == [own["area"], own["max_width"]]
    assert [float(row[f"centroid-{axis}"]) for axis in (0, 1)] == own["centroid"]


def test_the_slider_moves_one_side_of_a_comparison_with_one_request(page, server):
    live = server.admin.get("/v1/classes").json()["release"]
    button(page, "A cat").click()
    page.get_by_label("Compare with").select_option(str(live))
    expect(page.get_by_text("Both sides give the same masks")).to_be_visible()
    asked = []
    page.on("request", lambda request: "/v1/segment" in request.url and asked.append(request.url))
    page.get_by_role("slider", name="Confidence").focus()
    for _ in range(50):
        page.keyboard.down("ArrowRight")
    page.keyboard.up("ArrowRight")
    expect(page.get_by_role("article").get_by_role("heading", level=2)).to_have_text(
        [f"Release {live} at 100%", f"Release {live}"]
    )
    expect(page.get_by_text(f"Only in release {live}: cat")).to_be_visible()
    assert len(asked) == 1 and "min_confidence=1&" in asked[0]


def test_a_failure_goes_when_its_cause_does(page):
    page.route("**/v1/segment?*", lambda route: route.abort())
    button(page, "A cat").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute_all()
    expect(masks(page)).to_contain_text("cat")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_slow_work_is_waited_for_while_the_server_is_alive(page):
    script = """async () => {
        const { request } = await import("./console/js/server/http.js");
        window.outcome = request("POST", "v1/slow", null, { seconds: 0.02 })
            .then(({ status }) => status, ({ code }) => code);
    }"""
    held = []
    page.route("**/v1/slow?*", lambda route: held.append(route))
    page.evaluate(script)
    for _ in range(3):
        page.wait_for_event("requestfinished", lambda request: "healthz" in request.url)
    held[0].fulfill(json={})
    assert page.evaluate("window.outcome") == 200
    page.route("**/healthz?*", lambda route: route.abort())
    page.evaluate(script)
    assert page.evaluate("window.outcome") == "unreachable"


def test_two_releases_side_by_side(page, server):
    before = server.admin.get("/v1/classes").json()["release"]
    server.admin.post("/v1/admin/classes?layer=twin", content=renamed("cat", "<b>moggy"))
    button(page, "A cat").click()
    go(page, "Releases")
    button(page, f"Compare with release {before}").click()
    expect(page.get_by_text(f"Only in release {before + 1}: <b>moggy.")).to_be_visible()
    expect(masks(page)).to_have_count(2)
    expect(masks(page).last).not_to_contain_text("moggy")
    server.admin.post("/v1/admin/rollback", json={"release": before})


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


def test_masks_are_read_combined_and_written_exactly(page):
    script = """async ([one, other, point]) => {
        const { fromRle, toRle } = await import("./console/js/masks/rle.js");
        const { minus, partAt, plus, union } = await import("./console/js/masks/algebra.js");
        const [a, b] = [fromRle(one), fromRle(other)];
        const size = { height: one.size[0], width: one.size[1] };
        const made = [a, plus(a, b), union([a, b]), minus(a, b), partAt(a, point, size)];
        return made.map((mask) => toRle(mask, size));
    }"""
    rng = np.random.default_rng(0)
    for shares in itertools.product((0, 0.002, 0.6, 0.998, 1), repeat=2):
        shape = rng.integers(1, 90, 2)
        a, b = (rng.random(shape) < share for share in shares)
        y, x = rng.integers(shape).tolist()
        parts = cv2.connectedComponents(a.astype(np.uint8), connectivity=4)[1]
        given = [Rle.encode(mask).model_dump(mode="json") for mask in (a, b)]
        results = [Rle(**rle) for rle in page.evaluate(script, [*given, {"x": x, "y": y}])]
        wanted = [a, a | b, a | b, a & ~b, a & (parts == parts[y, x])]
        assert results == list(map(Rle.encode, wanted))
