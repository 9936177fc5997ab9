import numpy as np
from playwright.sync_api import expect

from everseg_cascade.results import Segmentation
from tests.console.actions import button, choose, drag, go, iou, kept_examples, on_screen, saved
from tests.support.jobs import zipped
from tests.support.shapes import HEIGHT, WIDTH, scene

NAME = '<img src=x onerror="alert(1)"> 球'
BALL = 1


def outline_the_ball(page, labels):
    y, x = np.nonzero(labels == BALL)
    angles = np.linspace(0, 2 * np.pi, 9)
    corners = np.c_[np.cos(angles), np.sin(angles)] * (np.ptp(x) / 2 + 2) + [x.mean(), y.mean()]
    for point in on_screen(page, corners, WIDTH):  # The last is on the first, and so closes it.
        page.mouse.click(*point)


def start(page, name, *files):
    go(page, "Teach")
    page.get_by_label("Class name").fill(name)
    choose(page, "Choose photos", *files)
    expect(page.get_by_role("group", name="Examples", exact=True).locator("img")).to_have_count(
        len(files)
    )


def served(server, name):
    classes = server.admin.get("/v1/classes").json()["classes"]
    return next(entry for entry in classes if entry["name"] == name)


def test_from_painting_to_a_served_class_and_its_next_version(page, server):
    scenes = [scene(index) for index in (0, 2, 3, 1, 5)]
    files = [saved(image, f"{n}.jpg", sideways=n == 1) for n, (image, _) in enumerate(scenes)]
    start(page, NAME, *files)
    page.get_by_label("Layer").fill("toys")
    button(page, "Learn").click()
    expect(page.get_by_role("alert")).to_contain_text("at least one photo")
    button(page, "Dismiss").click()
    page.get_by_label("Polygon").check()
    for number, (_, labels) in enumerate(scenes[:3], 1):
        button(page, f"{number} · to paint").click()
        outline_the_ball(page, labels)
        expect(button(page, f"{number} · painted")).to_be_visible()
    button(page, "4 · to paint").click()
    page.get_by_label("The class is not in this photo").check()
    expect(page.get_by_text("3 painted, 1 without it · 1 unpainted")).to_be_visible()

    page.reload()
    expect(page.get_by_label("Class name")).to_have_value(NAME)
    examples = kept_examples(page)
    assert [list(masks) for _, masks in examples] == [[NAME], [NAME], [NAME], []]
    for (pixels, masks), (image, labels) in zip(examples[:3], scenes, strict=False):
        assert np.abs(pixels - np.asarray(image, float)).mean() < 10
        assert iou(masks[NAME], labels == BALL) > 0.85

    button(page, "Learn").click()
    job = page.get_by_role("region", name="Training job")
    button(job, "Cancel").or_(button(job, "Try it")).wait_for()
    page.reload()
    expect(job).to_contain_text("3 photos with it, 1 without · layer toys")
    image, labels = scene(9)
    unseen = saved(image, "unseen.jpg")
    answer = server.admin.post("/v1/segment", content=unseen["buffer"], params={"classes": NAME})
    [segment] = Segmentation.model_validate_json(answer.text).segments
    assert iou(segment.mask, labels == BALL) > 0.6

    go(page, "Try")
    choose(page, "Choose photos", unseen)
    button(page, f"False alarm: {NAME}").click()
    page.get_by_role("link", name="See examples").click()
    expect(page.get_by_text("3 painted, 2 without it")).to_be_visible()
    page.get_by_label("The class is not in this photo").uncheck()
    go(page, "Try")
    button(page, f"Fix mask: {NAME}").click()
    expect(page.get_by_text("4 painted, 1 without it")).to_be_visible()
    assert np.array_equal(kept_examples(page)[-1][1][NAME], segment.mask)

    button(page, "Learn the next version").click()
    expect(job).to_contain_text("4 photos with it, 1 without · layer toys")
    assert (served(server, NAME)["version"], served(server, NAME)["card"]["images"]) == (2, 4)
    button(page, "Try it").click()
    release = server.admin.get("/v1/classes").json()["release"]
    expect(page.get_by_role("article", name=f"Release {release}")).to_contain_text(NAME)
    assert page.locator('img[src="x"]').count() == 0


def test_brush_eraser_undo_and_the_keyboard(page):
    start(page, "thing", saved(scene(0)[0], "a.png"))

    def painted():
        return kept_examples(page)[0][1]["thing"]

    drag(page, [(20, 30), (200, 30)], WIDTH)
    stroke = painted()
    assert stroke[25:35, 20:200].all() and not stroke[45:].any()
    page.get_by_label("Eraser").check()
    drag(page, [(100, 5), (100, 60)], WIDTH)
    erased = painted()
    assert erased[30, 50] and not erased[:, 95:105].any()
    button(page, "Clear").click()
    expect(button(page, "1 · to paint")).to_be_visible()
    choose(page, "Add photos", saved(scene(1)[0], "b.png"))
    expect(button(page, "Undo")).to_be_disabled()
    button(page, "1 · to paint").click()
    button(page, "Undo").click()
    page.keyboard.press("Control+z")
    assert np.array_equal(painted(), stroke)
    button(page, "Redo").click()
    assert np.array_equal(painted(), erased)

    # The cursor starts in the middle, and a step is a fortieth of the longer side.
    page.reload()
    page.get_by_label("Painting area").wait_for()
    page.get_by_label("Painting area").focus()
    polygon = ["p", "Space", *["ArrowRight"] * 8, "Space", *["ArrowDown"] * 8, "Space", "Enter"]
    for key in [*polygon, "b", "Space", *["ArrowLeft"] * 20, "Space"]:
        page.keyboard.press(key)
    added = painted()[HEIGHT // 2 :, :]
    assert added[10, WIDTH // 2 + 35] and not added[30, WIDTH // 2 + 5] and added[48, 60:160].all()


def test_a_version_from_fewer_photos_needs_a_yes(page, server):
    start(page, "CAT", saved(scene(0)[0], "a.jpg"))
    drag(page, [(20, 30), (200, 30)], WIDTH)
    button(page, "Learn the next version").click()
    expect(page.get_by_role("dialog")).to_contain_text("only from the 1 painted here")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("region", name="Training job")).to_be_hidden()
    button(page, "Delete them").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(button(page, "Choose photos")).to_be_visible()
    assert served(server, "cat")["version"] == 1


def test_examples_begun_under_another_name_join_the_kept_ones(page):
    start(page, "mug", saved(scene(0)[0], "a.jpg"))
    button(page, "New class").click()
    choose(page, "Choose photos", saved(scene(1)[0], "b.jpg"))
    expect(page.get_by_label("Kept examples").locator("option")).to_have_text(["mug", "Unnamed"])
    page.get_by_label("Class name").fill("Mug")
    page.keyboard.press("Tab")
    button(page.get_by_role("dialog"), "Add").click()
    expect(button(page, "2 · to paint")).to_be_visible()
    expect(page.get_by_label("Kept examples").locator("option")).to_have_text(["mug"])


def test_an_export_is_learned_and_its_faults_are_told(page, server, shapes):
    go(page, "Teach")
    page.get_by_label("Upload an export").check()
    job = page.get_by_role("region", name="Training job")

    def learn(data):
        choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": data})
        button(page, "Learn").click()

    learn(b"not a zip")
    expect(job.get_by_role("alert")).to_contain_text("The dataset is not a zip")
    page.get_by_label("Class name").fill("crate")
    learn(zipped(shapes))
    expect(job).to_contain_text("Mask overlap")
    expect(job).to_contain_text("pixels from")
    assert served(server, "crate")["version"] == 1
    learn(zipped(shapes))
    expect(job.get_by_role("alert")).to_contain_text("'crate' exists. Tick")
