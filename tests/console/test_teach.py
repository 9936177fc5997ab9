"""Labelling on the Teach page."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from everseg_registry.examples.model import Labels
from tests.console.actions import (
    box_around,
    button,
    choose,
    drag,
    go,
    is_saved,
    kept_examples,
    mask_of,
    on_screen,
    open_class,
    saved,
    start,
    stored,
)
from tests.support import eventually, iou
from tests.support.shapes import HEIGHT, WIDTH, scene
from tests.support.videos import moving, write_video


def middle(mask):
    return np.argwhere(mask).mean(0)[::-1]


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
    expect(button(page, "removed")).to_be_visible()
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


def test_a_speck_in_a_large_photo_is_seen_clicked_and_labelled_at_its_own_pixels(page, server):
    width, height = 4800, 3200
    pixels = np.full((height, width, 3), 90, np.uint8)
    y, x = np.ogrid[:height, :width]
    speck = np.hypot(x - 2400, y - 1600) < 9
    pixels[speck] = 250, 220, 0
    pixels[1580:1588, 2380:2420:2] = 255  # Stripes that only its own pixels show.
    start(page, "speck", saved(Image.fromarray(pixels), "large.png"))
    page.get_by_label("Labelled area").check()
    drag(page, [(2000, 1200), (2800, 2000)], width)
    is_saved(page)
    kind, labels = stored(server, "speck")["large.png"]
    void = labels.void.decode()
    assert kind == "unlabelled" and not void[1220:1980, 2020:2780].any()
    assert (~void).sum() == pytest.approx(800 * 800, rel=0.05)

    page.reload()
    on_screen(page, [(0, 0)], width)
    for _ in range(7):
        button(page, "Zoom in").click()
    expect(page.get_by_label("Zoom", exact=True)).to_have_text("800%")

    def contrast():
        left, top = on_screen(page, [(2390, 1583)], width)[0]
        shot = page.screenshot(clip={"x": left, "y": top, "width": 64, "height": 8})
        return np.ptp(np.asarray(Image.open(io.BytesIO(shot)).convert("L")))

    eventually(lambda: contrast() > 120)
    page.mouse.click(*on_screen(page, [(2400, 1600)], width)[0])
    expect(page.get_by_text("1 with it")).to_be_visible()
    assert iou(mask_of(server, "speck", "large.png"), speck) > 0.7
    assert np.array_equal(stored(server, "speck")["large.png"][1].void.decode(), void)


def test_the_live_versions_objects_are_a_start_that_can_be_mended(page, server, taught):
    image, labels = scene(30)
    pair = Image.fromarray(np.hstack([np.asarray(image)] * 2))
    open_class(page, taught)
    choose(page, "Add photos", saved(pair, "pair.png"))
    expect(page.get_by_title("pair.png")).to_have_attribute("aria-pressed", "true")
    button(page, "Start from the live version").click()
    expect(page.get_by_text("2 objects", exact=True)).to_be_visible()
    button(page, "Start from the live version").click()
    expect(page.get_by_text("finds nothing more")).to_be_visible()

    page.get_by_label("Labelled area").check()
    drag(page, [(1, 1), (WIDTH, HEIGHT - 1)], 2 * WIDTH)
    button(page, "Drop them").click()
    is_saved(page)
    assert iou(mask_of(server, taught, "pair.png")[:, :WIDTH], labels == 1) > 0.8
    assert not mask_of(server, taught, "pair.png")[:, WIDTH:].any()
    page.get_by_label("Delete", exact=True).check()
    page.mouse.click(*on_screen(page, [middle(labels == 1)], 2 * WIDTH)[0])
    eventually(lambda: stored(server, taught)["pair.png"][0] == "unlabelled")


def test_a_videos_frames_are_picked_and_one_that_cannot_be_played_is_named(page, server, tmp_path):
    video = write_video(tmp_path / "belt.webm", moving(24), "libvpx")
    (broken := tmp_path / "broken.mp4").write_bytes(b"no video")
    open_class(page, "bar")
    choose(page, "Choose photos", video, broken)
    frames = page.get_by_role("list", name="Frames").get_by_role("checkbox")
    expect(frames).to_have_count(12)
    frames.last.check()
    button(page, "Pick this frame").click()
    expect(page.get_by_text("2 frames picked")).to_be_visible()
    button(page, "Add frames").click()
    expect(page.get_by_role("alert")).to_contain_text("broken.mp4: This browser cannot play")
    is_saved(page)

    query, lefts = {"class": "bar"}, []
    for one in server.admin.get("/v1/admin/examples", params=query).json()["examples"]:
        data = server.admin.get(f"/v1/admin/examples/{one['photo']}/image", params=query).content
        lefts.append(np.argmax(np.asarray(Image.open(io.BytesIO(data)).convert("L"))[24] > 160))
    assert sorted(lefts) == pytest.approx([0, 45], abs=1)


def test_a_file_that_was_renamed_on_disk_is_not_blamed_on_the_server(page, tmp_path):
    scene(0)[0].save(file := tmp_path / "here.png")
    go(page, "Teach")
    choose(page, "Choose photos", file)
    page.get_by_role("dialog").get_by_label("Name").fill("moved")
    file.rename(tmp_path / "there.png")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("here.png: The file was moved, renamed")
