"""Answers about a photo, from the Review and Try pages."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from everseg_core.drawing.pictures import png
from everseg_registry.registry import Registry
from everseg_training.feedback.min_confidence import min_confidence_for
from tests.console.actions import (
    button,
    choose,
    classes_of,
    double_click,
    go,
    is_saved,
    mask_of,
    review,
    saved,
    served,
    stored,
)
from tests.support import CAT, eventually
from tests.support.shapes import scene


@pytest.mark.parametrize("place", ["Review", "Try"])
def test_a_no_takes_a_mask_only_when_confirmed_and_can_be_undone(page, server, taught, place):
    photo, mask = saved(scene(0)[0], "0.png"), mask_of(server, taught, "0.png")
    if place == "Review":
        review(page, taught, photo)
    else:
        choose(page, "Choose photos", photo)
    button(page, "No" if place == "Review" else f"False alarm: {taught}").click()
    expect(page.get_by_text("0.png already has 1 mask. Your answer was not kept")).to_be_visible()
    assert stored(server, taught)["0.png"][0] == "mask"
    button(page, "Replace with mine").click()
    eventually(lambda: stored(server, taught)["0.png"][0] == "negative")
    button(page, "Back" if place == "Review" else "Undo").click()
    eventually(lambda: stored(server, taught)["0.png"][0] == "mask")
    assert np.array_equal(mask_of(server, taught, "0.png"), mask)


def test_fixing_a_starters_mask_keeps_the_photo_as_the_page_says(page, server):
    review(page, "dog", saved(Image.open(CAT), "fixed.png"))
    expect(page.get_by_text("Fix keeps a photo")).to_be_visible()
    page.keyboard.press("F")
    is_saved(page)
    go(page, "Review")
    expect(page.get_by_text("The server keeps 1 photo of it")).to_be_visible()
    assert list(stored(server, "dog")) == ["fixed.png"]


def test_answers_for_a_starter_tune_its_confidence_and_keep_no_photo(page, server):
    crops = [Image.open(CAT).crop((10 * n, 0, 300 + 10 * n, 280)) for n in range(6)]
    review(page, "cat", *(saved(crop, f"{n}.jpg") for n, crop in enumerate(crops)))
    expect(page.get_by_text("only tune its confidence setting")).to_be_visible()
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


def test_collected_photos_wait_in_review_until_they_are_answered(page, tab, server):
    kept = Registry.open(server.registry).examples("sofa")
    for number in range(3):
        kept.collect(png(Image.open(CAT).rotate(9 * number)), f"collected-{number}.png", 3)
    go(page, "Review")
    button(page, "sofa: 3 collected photos").click()
    expect(page.get_by_text("0 answered · 3 to go · confidence")).to_be_visible()
    page.locator("#review-stage img").wait_for()
    page.keyboard.press("n")
    eventually(lambda: kept.read().listing().negatives == 1)
    expect(button(page, "sofa: 2 collected photos")).to_be_visible()
    button(page, "Back").click()
    eventually(lambda: kept.read().listing().waiting == 3)

    for one in kept.collected():  # as another tab would
        kept.label(one.photo, one.version, "positive", None, correction=True)
    for told in (1, 2):  # The first is the one that this tab had answered.
        page.locator("#review-stage img").wait_for()
        page.keyboard.press("n")
        expect(page.get_by_text("has been answered elsewhere")).to_have_count(told)
    assert kept.read().listing().negatives == 0

    other = tab()
    go(other, "Review")
    other.get_by_role("combobox", name="Class", exact=True).select_option("sofa")
    expect(other.get_by_text("3 answered · 0 to go")).to_be_visible()

    server.admin.delete("/v1/admin/examples?class=sofa").raise_for_status()
    page.locator("#review-stage img").wait_for()
    page.keyboard.press("y")
    expect(page.get_by_text("has been deleted")).to_be_visible()
    assert stored(server, "sofa") == {}


def test_a_fix_counts_as_the_answer_that_its_labels_give(page, server):
    """Five photos get a No. The sixth, fixed as one without the class, is a sixth No."""
    crops = [Image.open(CAT).crop((12 * n, 5, 290 + 12 * n, 280)) for n in range(6)]
    files = [saved(crop, f"{n}.jpg") for n, crop in enumerate(crops)]
    review(page, "cat", *files)
    page.keyboard.press("f")
    is_saved(page)
    page.get_by_label("The class is not in this photo").check()
    is_saved(page)
    go(page, "Review")
    for done in range(1, 6):
        expect(page.get_by_text(f"{done} answered")).to_be_visible()
        page.locator("#review-stage img").wait_for()
        page.keyboard.press("n")
    sure = [
        server.admin.post("/v1/suggest?class=cat", content=one["buffer"]).json()["confidence"]
        for one in files
    ]
    cut = min_confidence_for(sure, [False] * 6)
    assert cut != min_confidence_for(sure, [True] + [False] * 5)
    expect(button(page, f"Store {cut:.0%} as its setting")).to_be_visible()
    server.admin.delete("/v1/admin/examples?class=cat").raise_for_status()


def test_a_double_click_answers_once_and_a_skipped_photo_comes_back(page, server):
    sets = [{"name": one["name"], "waiting": 9} for one in classes_of(server)]
    page.route("**/v1/admin/examples?", lambda route: route.fulfill(json={"sets": sets}))
    review(page, "bus", *(saved(scene(n)[0], f"{n}.png") for n in range(3)))
    expect(button(page, "sofa: 9 collected photos")).to_be_attached()
    expect(page.locator("#review-stage img")).to_be_in_viewport(ratio=1)
    skipped = page.locator("#review-name").text_content()
    button(page, "Skip").click()
    page.locator("#review-stage img").wait_for()
    double_click(button(page, "Yes"), page.locator("#review-stage img").wait_for)
    expect(page.get_by_text("1 answered · 1 to go")).to_be_visible()
    button(page, "No").click()
    button(page, "Bring back 1 skipped photo").click()
    expect(page.get_by_alt_text(skipped)).to_be_visible()
    expect(page.get_by_text("2 answered · 1 to go")).to_be_visible()
