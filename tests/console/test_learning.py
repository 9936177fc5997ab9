"""From the Teach page to a live class."""

import re
import shutil

from playwright.sync_api import expect

from everseg_registry.learn_report import ClassReport, Learning
from tests.console.actions import (
    box_around,
    broken_words,
    brush,
    button,
    choose,
    counts,
    go,
    is_saved,
    mask_of,
    on_screen,
    open_class,
    review,
    saved,
    select,
    served,
    start,
)
from tests.support import eventually, iou
from tests.support.jobs import zipped
from tests.support.shapes import WIDTH, scene

NAME = '<img src=x onerror="alert(1)"> 球'
QUICK = "quick=true&detail=low"


def jobs(server):
    return server.admin.get("/v1/admin/jobs").json()["jobs"]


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

    earlier = len(jobs(server))
    expect(page.get_by_role("alert")).to_have_count(0)  # Its cause has gone.
    button(page, "Learn").dblclick()
    job = page.get_by_role("region", name="Training job")
    button(job, "Cancel").wait_for()
    page.route(
        "**/v1/admin/jobs/*", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1
    )
    button(page, "Sign out").click()
    expect(job).to_contain_text("The job goes on. Sign in")
    page.reload()  # which signs in again
    expect(job).to_contain_text("3 photos with it, 1 without · layer toys")
    assert len(jobs(server)) == earlier + 1
    expect(job).to_contain_text(re.compile(r"It adds (about \d+|under 1) ms to each photo"))

    go(page, "Try")
    image, labels = scene(9)
    choose(page, "Choose photos", saved(image, "unseen.jpg"))
    button(page, f"False alarm: {NAME}").click()
    expect(page.get_by_text("Kept as a photo without")).to_be_visible()
    go(page, "Teach")
    expect(page.get_by_text("3 with it, 2 without")).to_be_visible()
    go(page, "Try")
    button(page, f"Fix mask: {NAME}").click()
    expect(page.get_by_text("4 with it, 1 without")).to_be_visible()
    assert iou(mask_of(server, NAME, "unseen.jpg"), labels == 1) > 0.8

    review(page, NAME, saved(scene(4)[0], "crate.jpg"), saved(scene(6)[0], "ball.jpg"))
    for done in range(2):
        expect(page.get_by_text(f"{done} answered")).to_be_visible()
        shown = page.locator("#review-stage img").get_attribute("alt")
        page.keyboard.press("Y" if shown == "ball.jpg" else "n")
    expect(page.get_by_text("That was the last")).to_be_visible()
    choose(page, "Add photos", saved(scene(8)[0], "withdrawn.jpg"))
    page.get_by_alt_text("withdrawn.jpg").wait_for()
    page.keyboard.press("n")
    expect(page.get_by_text("3 answered")).to_be_visible()
    page.keyboard.press("u")
    button(page, "Preview the next version").click()
    expect(job).to_contain_text("Not live yet")
    expect(job).to_contain_text("5 photos with it, 2 without")
    expect(job.get_by_role("button", name="Publish")).to_be_in_viewport()
    expect(page.locator(".preview").first).to_be_in_viewport()
    assert broken_words(job) == []
    expect(page.get_by_role("group", name="Live and next").locator("img")).to_have_count(14)
    assert served(server, NAME)["version"] == 1
    job.get_by_role("button", name="Publish").click()
    expect(button(job, "Try it")).to_be_visible()
    live, [previewed] = served(server, NAME), jobs(server)[0]["result"]["classes"]
    assert (live["version"], live["card"]["images"], live["digest"]) == (2, 5, previewed["digest"])
    assert len(jobs(server)) == earlier + 2
    assert page.locator('img[src="x"]').count() == 0

    server.admin.delete(f"/v1/admin/classes/{served(server, NAME)['id']}")
    expect(job).to_be_hidden()


def test_a_preview_publishes_nothing_whatever_has_become_of_the_class(page, server, taught):
    open_class(page, taught)
    job, before = page.get_by_role("region", name="Training job"), served(server, taught)
    route = f"/v1/admin/classes/{before['id']}"
    release = server.admin.get("/v1/classes").json()["release"]

    def preview_after(change):
        """The change comes after the page last looked, and before the press."""
        expect(button(page, "Preview the next version")).to_be_enabled()
        held = []
        page.route("**/healthz?*", lambda route: held.append(route), times=1)
        eventually(lambda: page.evaluate("true") and held)  # That holds the polling up.
        assert change().is_success
        button(page, "Preview the next version").click()
        held[0].continue_()
        button(job, "Cancel").click()
        expect(job).to_contain_text("Cancelled")
        assert jobs(server)[0]["preview"] and jobs(server)[0]["options"]["dry_run"]

    preview_after(lambda: server.admin.patch(route, json={"name": "globe"}))
    expect(page.get_by_label("Class name")).to_have_value("globe")
    preview_after(lambda: server.admin.delete(route))
    assert server.admin.get("/v1/classes").json()["release"] == release + 2
    refusal = server.admin.post(f"/v1/admin/jobs/{jobs(server)[0]['id']}/publish")
    assert refusal.json()["code"] == "not_a_preview"
    server.admin.post("/v1/admin/rollback", json={"release": release})


def test_each_class_has_its_own_layer(page, taught):
    layer = page.get_by_label("Layer", exact=True)
    open_class(page, "unlearned")
    layer.fill("parts")
    go(page, "Classes")
    button(page, f"Improve {taught}").click()
    expect(page.get_by_label("Class name")).to_have_value(taught)
    expect(layer).to_have_value("orbs")
    for name, own in {"another": "", "unlearned": "parts"}.items():
        open_class(page, name)
        expect(layer).to_have_value(own)


def test_a_zip_replaces_nothing_unasked_and_can_be_learned_twice(page, server, shapes, tmp_path):
    folder = shutil.copytree(shapes, tmp_path / "shapes")
    (folder / "labelmap.txt").write_text(
        (shapes / "labelmap.txt").read_text().replace("ball", "car")
    )
    page.route(
        lambda url: url.rstrip("?").endswith("/v1/admin/jobs"),
        lambda route: route.continue_(url=f"{server.url}/v1/admin/jobs?{QUICK}"),
    )
    start(page, "crate", saved(scene(13)[0], "by hand.png"))
    brush(page, 30)
    is_saved(page)
    page.get_by_label("Upload an export").check()
    job, dialog = page.get_by_role("region", name="Training job"), page.get_by_role("dialog")
    choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": b"not a zip"})
    expect(job.get_by_role("alert")).to_contain_text("is not a zip")
    damaged = zipped(folder).replace(b"PK\3\4", b"PK\0\0")
    choose(page, "Choose a zip", {"name": "mine.zip", "mimeType": "", "buffer": damaged})
    expect(job.get_by_role("alert")).to_have_text("mine.zip: the zip is damaged")
    choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": zipped(folder)})
    listed = page.get_by_role("list", name="Classes in the zip")
    expect(listed.get_by_role("checkbox", name="car")).not_to_be_checked()
    expect(page.get_by_label("Split").locator("option")).to_have_text(["train", "val"])
    page.get_by_label("Keep the photos").check()
    page.get_by_label("Replace ticked").check()

    for version, foretold in enumerate(["1 labelled photo will be set aside", "version 1 will"], 1):
        button(page, "Learn").click()
        expect(dialog).to_contain_text(foretold)
        button(dialog, "Replace").click()
        crate = listed.get_by_role("listitem").filter(has_text="crate")
        expect(crate).to_contain_text(f"has version {version}")
        expect(job).to_contain_text("Mask overlap")
        page.get_by_label("Keep the photos").uncheck()
    assert (served(server, "car")["version"], counts(server, "crate")) == (1, (6, 3))

    page.get_by_label("Replace ticked").uncheck()
    page.get_by_label("Keep the photos").check()
    listed.get_by_role("checkbox", name="car").check()
    button(page, "Learn").click()
    expect(job.get_by_role("alert")).to_contain_text("“Keep the photos” and “Replace”")

    page.get_by_label("Label photos").check()
    expect(page.get_by_role("region", name="Set aside").get_by_title("by hand.png")).to_be_visible()
    button(page, "Restore all").click()
    expect(page.get_by_text("7 with it, 3 without")).to_be_visible()


def test_a_preview_is_made_again_for_its_own_class_and_the_layer_asked_for(page, server, taught):
    page.route(
        "**/v1/admin/jobs?preview=true",
        lambda route: route.continue_(url=f"{route.request.url}&quick=true"),
    )
    job = page.get_by_role("region", name="Training job")
    layer = page.get_by_label("Layer", exact=True)
    open_class(page, taught)
    button(page, "Preview the next version").click()
    expect(job.get_by_role("button", name="Publish")).to_be_visible()
    assert broken_words(job) == []
    layer.fill("spheres")
    expect(job.get_by_role("button", name="Publish")).to_have_count(0)
    page.reload()
    expect(layer).to_have_value("spheres")
    expect(job).to_contain_text("This preview is not for the layer spheres")

    held = []
    page.route("**/v1/admin/jobs/*", lambda route: held.append(route), times=1)
    button(job, "Preview again").click()
    eventually(lambda: page.evaluate("true") and held)
    second = server.admin.delete(f"/v1/admin/jobs/{jobs(server)[0]['id']}").json()
    open_class(page, "elsewhere")
    held[0].fulfill(json=second | {"state": "failed", "error": "the worker died"})
    button(job, "Preview again").click()
    button(job, "Cancel").click()
    expect(page.get_by_label("Class name")).to_have_value(taught)
    expect(job).to_contain_text("Cancelled")
    assert jobs(server)[1]["id"] == second["id"]
    for one in jobs(server)[:2]:
        assert (one["options"]["classes"], one["options"]["layer"]) == ([taught], "spheres")


def test_progress_rises_while_an_adapter_trains(page, taught):
    page.route(
        "**/v1/admin/jobs?preview=true",
        lambda route: route.continue_(url=f"{route.request.url}&head=adapter&detail=low"),
    )
    job = page.get_by_role("region", name="Training job")
    open_class(page, taught)
    button(page, "Preview the next version").click()
    share = job.get_by_text(re.compile(r"^\d+%$"))
    expect(share).to_be_visible()
    expect(share).not_to_have_text(share.text_content())
    assert 0 < job.get_by_label("Progress").evaluate("bar => bar.value") < 0.5
    button(job, "Cancel").click()
    expect(job).to_contain_text("Cancelled")


def test_a_report_and_a_card_name_the_head_and_give_the_count_error(page, server):
    """Both are a starter's, with what an adapter's would say."""
    listing = server.admin.get("/v1/classes").json()
    entry = next(one for one in listing["classes"] if one["name"] == "cat")
    entry["card"]["head_kind"] = "adapter"
    entry["card"]["quality"] |= {"count_error": 0.12, "counted": 7, "images": 9, "negatives": 2}
    card = {key: entry["card"][key] for key in ClassReport.model_fields if key in entry["card"]}
    report = ClassReport(**card, file=None, digest="", tag_only=False, added_ms=41.3)
    result = Learning(release=None, classes=[report], warnings=[]).model_dump(mode="json")
    record = {"id": "a", "state": "done", "options": {}, "result": result}
    page.route("**/v1/classes?*", lambda route: route.fulfill(json=listing))
    page.route("**/v1/admin/jobs/a?*", lambda route: route.fulfill(json=record))
    page.evaluate("sessionStorage.setItem('everseg-job', 'a')")
    page.reload()
    job = page.get_by_role("region", name="Training job")
    on_card = page.get_by_role("listitem").filter(has=button(page, "Improve cat"))
    for name, panel in {"Classes": on_card, "Teach": job}.items():
        go(page, name)
        for text in ("· adapter", "Count error12%", "The count error is from 7 photos."):
            expect(panel).to_contain_text(text)
    expect(job).to_contain_text("It adds about 41 ms to each photo that it runs on")
