"""The Teach and Review pages."""

import io
import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from everseg_cascade.masks.rle import Rle
from everseg_registry.examples.model import Labels
from everseg_training.feedback.min_confidence import min_confidence_for
from tests.console.actions import (
    button,
    choose,
    drag,
    go,
    is_saved,
    kept_examples,
    mask_of,
    on_screen,
    saved,
    select,
    served,
    start,
    stored,
)
from tests.support import CAT, eventually, iou
from tests.support.jobs import zipped
from tests.support.shapes import HEIGHT, WIDTH, scene

NAME = '<img src=x onerror="alert(1)"> 球'


def middle(mask):
    return np.argwhere(mask).mean(0)[::-1]


def box_around(page, mask):
    x, y, width, height = Rle.encode(mask).bbox()
    drag(page, [(x - 2, y - 2), (x + width + 2, y + height + 2)], WIDTH)


def test_from_clicks_to_a_class_and_through_review_to_its_next_version(page, server):
    scenes = [scene(index) for index in (0, 2, 3, 1, 5)]
    start(
        page,
        NAME,
        *(saved(image, f"{n}.jpg", sideways=n == 1) for n, (image, _) in enumerate(scenes)),
    )
    page.get_by_label("Layer", exact=True).fill("toys")
    button(page, "Learn").click()
    expect(page.get_by_role("alert")).to_contain_text("at least one photo")
    for number, (_, labels) in enumerate(scenes[:3]):
        select(page, f"{number}.jpg")
        box_around(page, labels == 1)
        expect(page.get_by_text(f"{number + 1} with it, 0 without")).to_be_visible()
        assert iou(mask_of(server, NAME, f"{number}.jpg"), labels == 1) > 0.85
    select(page, "3.jpg")
    on_screen(page, [(0, 0)], WIDTH)
    page.get_by_label("The class is not in this photo").check()
    expect(page.get_by_text("3 with it, 1 without · 1 unlabelled")).to_be_visible()

    jobs = len(server.admin.get("/v1/admin/jobs").json()["jobs"])
    button(page, "Learn").dblclick()
    expect(page.get_by_role("alert")).to_have_count(0)
    job = page.get_by_role("region", name="Training job")
    button(job, "Cancel").wait_for()
    page.route(
        "**/v1/admin/jobs/*", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1
    )
    button(page, "Sign out").click()
    expect(job).to_contain_text("The job goes on. Sign in")
    page.reload()  # which signs in again
    expect(job).to_contain_text("3 photos with it, 1 without · layer toys")
    assert len(server.admin.get("/v1/admin/jobs").json()["jobs"]) == jobs + 1

    go(page, "Try")
    image, labels = scene(9)
    choose(page, "Choose photos", saved(image, "unseen.jpg"))
    button(page, f"False alarm: {NAME}").click()
    button(page, "See examples").click()
    expect(page.get_by_text("3 with it, 2 without")).to_be_visible()
    go(page, "Try")
    button(page, f"Fix mask: {NAME}").click()
    expect(page.get_by_text("4 with it, 1 without")).to_be_visible()
    assert iou(mask_of(server, NAME, "unseen.jpg"), labels == 1) > 0.8

    go(page, "Review")
    page.get_by_role("combobox", name="Class", exact=True).select_option(NAME)
    choose(page, "Add photos", saved(scene(4)[0], "crate.jpg"), saved(scene(6)[0], "ball.jpg"))
    for done in range(2):
        expect(page.get_by_text(f"{done} answered")).to_be_visible()
        shown = page.locator("#review-stage img").get_attribute("alt")
        page.keyboard.press("y" if shown == "ball.jpg" else "n")
    expect(page.get_by_text("That was the last")).to_be_visible()
    button(page, "Preview the next version").click()
    expect(job).to_contain_text("Not live yet")
    expect(page.get_by_role("group", name="Live and next").locator("img")).to_have_count(14)
    assert served(server, NAME)["version"] == 1
    job.get_by_role("button", name="Publish").click()
    expect(button(job, "Try it")).to_be_visible()
    assert (served(server, NAME)["version"], served(server, NAME)["card"]["images"]) == (2, 5)
    assert page.locator('img[src="x"]').count() == 0

    server.admin.delete(f"/v1/admin/classes/{served(server, NAME)['id']}")
    expect(job).to_be_hidden()


def test_a_tap_takes_an_object_and_a_stray_region_can_be_rejected(tab, server):
    page = tab(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    image, labels = scene(2)
    start(page, "tapped", saved(image, "a.png"))
    for count, value in enumerate((1, 2), 1):
        page.touchscreen.tap(*on_screen(page, [middle(labels == value)], WIDTH)[0])
        eventually(
            lambda count=count: (
                len((stored(server, "tapped")["a.png"][1] or Labels()).objects) == count
            )
        )
        button(page, "Next object").tap()
    page.get_by_label("Not it").tap()
    button(page, "Zoom in").tap()
    button(page, "Zoom out").tap()
    page.touchscreen.tap(*on_screen(page, [middle(labels == 2)], WIDTH)[0])
    rejected = eventually(lambda: stored(server, "tapped")["a.png"][1].rejected).decode()
    assert (rejected & (labels == 2)).sum() > 0.9 * rejected.sum()
    assert not (mask_of(server, "tapped", "a.png") & rejected).any()


def test_brush_eraser_undo_and_the_keyboard(page, server):
    start(page, "thing", saved(scene(0)[0], "a.png"))

    def painted():
        is_saved(page)
        return mask_of(server, "thing", "a.png")

    page.get_by_label("Brush").check()
    drag(page, [(20, 30), (200, 30)], WIDTH)
    stroke = painted()
    assert stroke[25:35, 20:200].all() and not stroke[45:].any()
    page.get_by_label("Eraser").check()
    drag(page, [(100, 5), (100, 60)], WIDTH)
    erased = painted()
    assert erased[30, 50] and not erased[:, 95:105].any()
    button(page, "Clear").click()
    expect(button(page, "1 · to label")).to_be_visible()
    button(page, "Undo").click()
    page.keyboard.press("Control+z")
    assert np.array_equal(painted(), stroke)
    button(page, "Redo").click()
    assert np.array_equal(painted(), erased)

    button(page, "Remove photo").click()
    expect(button(page, "Choose photos")).to_be_visible()
    button(page.get_by_role("status").filter(has_text="Removed"), "Undo").click()
    expect(button(page, "1 · labelled")).to_be_visible()
    assert np.array_equal(kept_examples(page)[0][1]["thing"], erased)

    # The cursor starts in the middle, and a step is a fortieth of the longer side.
    def press(*keys):
        on_screen(page, [(0, 0)], WIDTH)
        page.get_by_label("Painting area").focus()
        for key in keys:
            page.keyboard.press(key)

    page.reload()
    press("p", "Space", *["ArrowRight"] * 8, "Space", *["ArrowDown"] * 8, "Space")
    page.reload()  # The open outline stays.
    press("Enter")
    added = painted()[HEIGHT // 2 :, :]
    assert added[10, WIDTH // 2 + 35] and not added[30, WIDTH // 2 + 5]

    page.get_by_label("Class name").fill("another")
    page.keyboard.press("Enter")
    expect(button(page, "Choose photos")).to_be_visible()
    assert (list(stored(server, "thing")), stored(server, "another")) == (["a.png"], {})


def test_two_tabs_on_one_photo_keep_both_strokes(tab, server):
    first, second = tab(), tab()
    start(first, "shared", saved(scene(0)[0], "a.png"))
    go(second, "Teach")
    second.get_by_label("Kept examples").select_option("shared")
    on_screen(second, [(0, 0)], WIDTH)
    second.route("**/v1/admin/examples?*", lambda route: route.abort())  # So it falls behind.
    for page, y in ((first, 30), (second, 140)):
        page.get_by_label("Brush").check()
        drag(page, [(20, y), (200, y)], WIDTH)
        is_saved(page)
    assert mask_of(server, "shared", "a.png")[[30, 140], 100].all()
    expect(second.get_by_text("It now has both changes")).to_be_visible()


def test_a_photo_turned_only_by_xmp_is_shown_and_labelled_upright(page, server):
    (image, labels), buffer = scene(0), io.BytesIO()
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    image.transpose(Image.Transpose.ROTATE_90).save(buffer, "JPEG", xmp=xmp)
    choose(page, "Choose photos", {"name": "x.jpg", "mimeType": "", "buffer": buffer.getvalue()})
    expect(page.get_by_role("article").get_by_alt_text("x.jpg")).to_have_js_property(
        "naturalWidth", WIDTH
    )
    page.get_by_label("Something missing?").fill("turned")
    button(page, "Label it").click()
    box_around(page, labels == 1)
    expect(page.get_by_text("1 with it")).to_be_visible()
    assert iou(mask_of(server, "turned", "x.jpg"), labels == 1) > 0.85


def test_examples_that_the_first_console_left_in_a_browser_can_be_saved(page, server):
    page.evaluate(
        """async () => {
        const blob = await (await fetch("console/samples/cat.jpg")).blob();
        const { width, height } = await createImageBitmap(blob);
        const request = indexedDB.open("everseg", 1);
        request.onupgradeneeded = () => {
            const store = (name) => request.result.createObjectStore(name, { keyPath: "id" });
            store("lessons").put({ id: 1, name: "left behind", layer: "" });
            const photo = { name: "c.png", blob, width, height };
            const runs = [height, 3 * height, (width - 4) * height];
            store("examples").put({ id: 1, lesson: 1, photo, runs, absent: false });
        };
        await new Promise((resolve) => (request.onsuccess = resolve));
    }"""
    )
    page.reload()
    go(page, "Teach")
    button(page, "Save to the server").click()
    expect(button(page, "Save to the server")).to_have_count(0)
    assert np.flatnonzero(mask_of(server, "left behind", "c.jpg").all(0)).tolist() == [1, 2, 3]


def test_a_zip_is_read_first_and_replaces_nothing_unasked(page, server, shapes, tmp_path):
    folder = shutil.copytree(shapes, tmp_path / "shapes")
    (folder / "labelmap.txt").write_text(
        (shapes / "labelmap.txt").read_text().replace("ball", "car")
    )
    go(page, "Teach")
    page.get_by_label("Upload an export").check()
    job = page.get_by_role("region", name="Training job")
    choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": b"not a zip"})
    expect(job.get_by_role("alert")).to_contain_text("is not a zip")
    choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": zipped(folder)})
    listed = page.get_by_role("list", name="Classes in the zip")
    expect(listed.get_by_role("checkbox", name="car")).not_to_be_checked()
    expect(page.get_by_label("Split").locator("option")).to_have_text(["train", "val"])
    page.get_by_label("Keep the photos").check()
    button(page, "Learn").click()
    expect(job).to_contain_text("Mask overlap")
    assert [served(server, name)["version"] for name in ("crate", "car")] == [1, 1]
    assert len(stored(server, "crate")) == 9

    listed.get_by_role("checkbox", name="car").check()
    button(page, "Learn").click()
    expect(job.get_by_role("alert")).to_contain_text("“Keep the photos” and “Replace”")


def test_answers_for_a_starter_tune_its_confidence_and_keep_no_photo(page, server):
    go(page, "Review")
    page.get_by_role("combobox", name="Class", exact=True).select_option("cat")
    crops = [Image.open(CAT).crop((10 * n, 0, 300 + 10 * n, 280)) for n in range(6)]
    choose(page, "Add photos", *(saved(crop, f"{n}.jpg") for n, crop in enumerate(crops)))
    expect(page.get_by_text("tune only its confidence setting")).to_be_visible()
    for done in range(6):
        expect(page.get_by_text(f"{done} answered")).to_be_visible()
        page.locator("#review-stage img").wait_for()
        page.keyboard.press("n")
    page.get_by_role("button", name="as its setting").click()
    button(page.get_by_role("dialog"), "Store").click()
    assert eventually(lambda: served(server, "cat")["min_confidence"]) > 0.5
    assert stored(server, "cat") == {}
    server.admin.patch(
        f"/v1/admin/classes/{served(server, 'cat')['id']}", json={"min_confidence": None}
    )

    rng = np.random.default_rng(0)
    answers = [{"confidence": c, "yes": y > 0.3} for c, y in rng.random((20, 2)).tolist()]
    script = 'async (answers) => (await import("./console/js/review/cut.js")).cutFor(answers)'
    assert page.evaluate(script, answers) == min_confidence_for(
        *zip(*(a.values() for a in answers), strict=True)
    )
