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
def test_a_no_asks_before_it_takes_a_mask_and_can_be_undone(page, server, taught, place):
    photo, mask = saved(scene(0)[0], "0.png"), mask_of(server, taught, "0.png")
    if place == "Review":
        review(page, taught, photo)
    else:
        choose(page, "Choose photos", photo)
    no, dialog = (
        button(page, "No" if place == "Review" else f"False alarm: {taught}"),
        page.get_by_role("dialog"),
    )
    no.click()
    expect(dialog).to_contain_text("already has 1 mask")
    button(dialog, "Cancel").click()
    assert stored(server, taught)["0.png"][0] == "mask"
    no.click()
    button(dialog, "Take it away").click()
    eventually(lambda: stored(server, taught)["0.png"][0] == "negative")
    button(page, "Back" if place == "Review" else "Undo").click()
    eventually(lambda: stored(server, taught)["0.png"][0] == "mask")
    assert np.array_equal(mask_of(server, taught, "0.png"), mask)


def test_fixing_a_starters_mask_keeps_the_photo_as_the_page_says(page, server):
    review(page, "dog", saved(Image.open(CAT), "fixed.png"))
    expect(page.get_by_text("Fix does keep the photo")).to_be_visible()
    page.keyboard.press("F")
    is_saved(page)
    go(page, "Review")
    expect(page.get_by_text("The server keeps 1 photo of it")).to_be_visible()
    assert list(stored(server, "dog")) == ["fixed.png"]


def test_answers_for_a_starter_tune_its_confidence_and_keep_no_photo(page, server):
    crops = [Image.open(CAT).crop((10 * n, 0, 300 + 10 * n, 280)) for n in range(6)]
    review(page, "cat", *(saved(crop, f"{n}.jpg") for n, crop in enumerate(crops)))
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
    for _ in range(2):  # The first is the one that this tab had answered.
        page.locator("#review-stage img").wait_for()
        before = page.locator("#review-tally").text_content()
        page.keyboard.press("n")
        expect(page.locator("#review-tally")).not_to_have_text(before)
    expect(page.get_by_text("has been answered elsewhere")).to_be_visible()
    eventually(lambda: kept.read().listing().negatives == 1)

    other = tab()
    go(other, "Review")
    other.get_by_role("combobox", name="Class", exact=True).select_option("sofa")
    expect(other.get_by_text("3 answered · 0 to go")).to_be_visible()

    server.admin.delete("/v1/admin/examples?class=sofa").raise_for_status()
    page.locator("#review-stage img").wait_for()
    page.keyboard.press("y")
    expect(page.get_by_text("has been deleted")).to_be_visible()
    assert stored(server, "sofa") == {}
