"""The Try page's controls, and what they keep while the answers change."""

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.console.actions import button, choose, double_click, go, saved, served
from tests.console.network import ANYTHING, Network, catch_up
from tests.support import ASTRONAUT, CAT
from tests.support.classes import renamed, unrelated


def two_cats():
    cat = np.asarray(Image.open(CAT))
    return saved(Image.fromarray(np.hstack([cat, np.full_like(cat, 255), cat])), "cats.jpg")


def test_the_slider_stores_the_class_that_changed_and_shows_what_is_stored(page, server):
    choose(page, "Choose photos", ASTRONAUT)
    slider = page.get_by_role("slider", name="Confidence")
    expect(page.get_by_role("list", name="Masks")).to_contain_text("person")
    slider.fill("1")
    expect(page.get_by_text("Nothing that this release knows")).to_be_visible()
    expect(page.get_by_label("Make 100% the setting of")).to_have_value("person")
    button(page, "Store").click()
    button(page.get_by_role("dialog"), "Store").click()
    expect(page.get_by_text("set min_confidence of person to 1.")).to_be_visible()
    route = f"/v1/admin/classes/{served(server, 'person')['id']}"
    server.admin.patch(route, json={"min_confidence": 0.31})
    button(page, "Reset").click()
    catch_up(page)
    expect(slider).to_have_value("0.31")
    expect(page.get_by_text("as stored: 31%")).to_be_visible()
    server.admin.patch(route, json={"min_confidence": None})


def test_objects_are_limited_compared_and_reached_by_keyboard_through_a_release(page, server):
    choose(page, "Choose photos", two_cats())
    page.get_by_role("combobox", name="Show").select_option("objects")
    table = page.get_by_role("table", name="Measurements")
    rows, missing = table.locator("tr[aria-rowindex]"), page.get_by_label("Something missing?")
    expect(rows).to_have_count(2)
    button(table, "#").dblclick()
    button(table, "Mean 3").focus()
    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(rows.last).to_be_focused()
    expect(table.locator(".chosen td").first).to_have_text("1")
    expect(page.locator(".marker")).to_be_visible()

    missing.press_sequentially("wisker")
    for _ in range(5):
        page.keyboard.press("ArrowLeft")
    before = server.admin.get("/v1/classes").json()["release"]
    server.admin.post("/v1/admin/classes?layer=news", content=unrelated("news", 6))
    catch_up(page)
    expect(page.get_by_role("article", name=f"Release {before + 1}")).to_contain_text("× 2")
    page.keyboard.type("h")
    expect(missing).to_have_value("whisker")
    expect(rows.locator("td:first-child")).to_have_text(["2", "1"])

    page.get_by_label("Compare with").select_option(str(before))
    expect(page.get_by_text("Both sides give the same objects")).to_be_visible()
    page.get_by_role("slider", name="Confidence").fill("1")
    expect(page.get_by_text(f"Only in release {before}: cat")).to_be_visible()
    page.get_by_label("Compare with").select_option("")
    button(page, "Reset").click()
    page.get_by_label("Most objects").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("list", name="Objects")).to_contain_text("× 1")
    page.get_by_label("Least area").fill("9999999")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing that this release knows")).to_be_visible()


def test_photos_keep_their_order_and_a_double_click_acts_once(page):
    network, strip = Network(page), page.get_by_role("group", name="Photos").get_by_role("button")
    button(page, "A cat").dblclick()
    expect(page.get_by_role("list", name="Masks")).to_be_visible()
    small = Image.open(CAT).resize((60, 40))
    network.hold(ANYTHING)  # Only the server can open a TIFF.
    choose(page, "Add photos", saved(small, "b.tif"), saved(small, "a.png"))
    expect(page.get_by_title("a.png")).to_be_visible()
    network.mend()
    expect(page.get_by_role("article").get_by_text("b.tif")).to_be_visible()
    assert [one.get_attribute("title") for one in strip.all()] == ["cat.jpg", "b.tif", "a.png"]
    button(page, "Take this photo off").dblclick()
    expect(strip).to_have_count(2)

    go(page, "Classes")
    network.hold(ANYTHING)
    double_click(button(page, "Remove bus"))
    button(page, "Remove bus").press("Enter")
    network.mend()
    button(page.get_by_role("dialog"), "Cancel").click()
    go(page, "Try")  # which a second dialog would not allow


def test_errors_name_no_digest_and_no_library(page):
    go(page, "Classes")
    choose(page, "Add a class file", {"name": "x.everseg", "mimeType": "", "buffer": b"?" * 20})
    alerts = page.get_by_role("alert").locator("p")
    expect(alerts).to_have_text(["x.everseg: Not a class file, or truncated or corrupt"])
    go(page, "Teach")
    page.get_by_label("Class name").fill("damaged")
    cut_short = {"name": "half.jpg", "mimeType": "", "buffer": CAT.read_bytes()[:9000]}
    choose(page, "Choose photos", cut_short)
    expect(alerts).to_have_text(["half.jpg: The image is damaged"])
    go(page, "Classes")
    foreign = renamed("cat", "foreign", backbone="f" * 64, backbone_name="other")
    choose(page, "Add a class file", {"name": "y.everseg", "mimeType": "", "buffer": foreign})
    expect(alerts).to_contain_text(["was learned on the backbone 'other', and the registry has"])
