"""What one admin is told of another's answers, aliases and rollbacks."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import everseg
from everseg_core.drawing.pictures import png
from everseg_registry.registry import Registry
from tests.console.actions import button, choose, counts, go, review, saved, served, stored
from tests.console.network import ANYTHING, Network, catch_up
from tests.support import eventually
from tests.support.processes import TOKEN
from tests.support.shapes import BALLS, batch, scene

NAME = "marble"


@pytest.fixture(scope="module")
def grown(server, tmp_path_factory):
    """A class whose second version learned eight answers, which gave it a stored confidence."""
    folder, admin = tmp_path_factory.mktemp("grown"), server.admin
    options = {"registry": server.registry, "add": True, "quick": True, "detail": "low"}
    first = everseg.learn(batch(folder / "a", BALLS[:3], name=NAME), layer="marbles", **options)
    entry = eventually(lambda: served(server, NAME))
    file = admin.get(f"/v1/classes/{entry['id']}/file").content
    (yeses := folder / "yes").mkdir()
    for index in BALLS[3:11]:
        scene(index)[0].save(yeses / f"{index}.png")
    second = everseg.learn(classes=NAME, positives=yeses, force=True, **options)
    eventually(lambda: served(server, NAME)["min_confidence"])
    return SimpleNamespace(first=first.release, second=second.release, file=file)


@pytest.fixture
def roll_back(server, grown):
    """The second version is live again afterwards."""

    def to(release):
        server.admin.post("/v1/admin/rollback", json={"release": release}).raise_for_status()

    yield to
    to(grown.second)


def photo(index):
    return saved(scene(index)[0], f"answer {index}.png")


def kind_of(server, file):
    return stored(server, NAME).get(file, [None])[0]


def test_a_rollback_and_a_class_file_foretell_what_they_undo(page, server, grown, roll_back):
    dialog, cut = page.get_by_role("dialog"), served(server, NAME)["min_confidence"]
    foretold = (
        f"{NAME}: The labels and answers of 8 photos will be set aside. You can restore them under "
        f"Teach. Its stored confidence of {cut:.0%} will be cleared."
    )
    go(page, "Releases")
    button(page, f"Roll back to release {grown.first}").click()
    expect(dialog).to_contain_text(foretold)
    button(dialog, "Cancel").click()

    go(page, "Classes")
    choose(page, "Add a class file", {"name": "m.everseg", "mimeType": "", "buffer": grown.file})
    expect(dialog).to_contain_text(foretold)
    before = sum(counts(server, NAME))
    button(dialog, "Replace").click()
    eventually(lambda: served(server, NAME)["min_confidence"] is None)
    assert sum(counts(server, NAME)) == before - 8


def test_an_answer_after_a_rollback_says_why_it_is_not_taken(page, server, grown, roll_back):
    review(page, NAME, photo(20))
    roll_back(grown.first - 1)
    catch_up(page)
    expect(page.get_by_text(f"There is no class “{NAME}” now")).to_be_visible()
    button(page, "Yes").click()
    expect(page.get_by_role("alert")).to_contain_text("so no answer is taken")
    expect(page.get_by_text("0 answered · 1 to go")).to_be_visible()
    assert kind_of(server, "answer 20.png") is None


def test_answers_count_once_the_server_has_them_and_sign_out_clears_the_photos(page, server, grown):
    button(page, "A cat").click()
    network, dialog = Network(page), page.get_by_role("dialog")
    review(page, NAME, photo(21), photo(23), photo(24))
    first = page.locator("#review-name").text_content()
    page.evaluate("sessionStorage.setItem('everseg-token', 'out of date')")
    button(page, "Yes").click()
    dialog.locator("input").fill(TOKEN)
    expect(page.get_by_text("0 answered · 1 not saved yet")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 answered · 2 to go")).to_be_visible()
    assert kind_of(server, first) == "positive"

    second = page.locator("#review-stage img").get_attribute("alt")
    network.cut()
    button(page, "No").click()
    expect(page.get_by_text("1 answered · 1 not saved yet")).to_be_visible()
    button(page, "Sign out").click()
    expect(dialog).to_contain_text("Not saved yet: 1 edit")
    button(dialog, "Sign out").click()
    expect(page.locator("img[src^='blob:']")).to_have_count(0)
    expect(button(page, "Yes")).to_be_hidden()
    network.hold(ANYTHING)
    page.reload()  # which signs in again
    network.mend()
    eventually(lambda: page.evaluate("true") and kind_of(server, second) == "negative")


def test_the_later_of_two_answers_to_a_dropped_photo_is_told(tab, server, grown):
    first, later = tab(), tab()
    for page in (first, later):
        review(page, NAME, photo(26))
    button(first, "Yes").click()
    expect(first.get_by_text("1 answered")).to_be_visible()
    button(later, "No").click()
    expect(later.get_by_text("has been answered elsewhere, with Yes")).to_be_visible()
    expect(later.get_by_text("0 answered · 0 to go")).to_be_visible()
    assert kind_of(server, "answer 26.png") == "positive"
    button(later, "Replace with mine").click()
    expect(later.get_by_text("1 answered")).to_be_visible()
    assert kind_of(server, "answer 26.png") == "negative"


def test_going_back_on_a_collected_photo_replaces_no_other_admins_answer(tab, server, grown):
    Registry.open(server.registry).examples(NAME).collect(png(scene(27)[0]), "seen.png", 9)
    first, other = tab(), tab()
    for page in (first, other):
        go(page, "Review")
        button(page, f"{NAME}: 1 collected photo").click()
        page.locator("#review-stage img").wait_for()
    button(first, "No").click()
    expect(first.get_by_text("1 answered")).to_be_visible()
    button(first, "Back").click()
    expect(first.get_by_text("0 answered · 1 to go")).to_be_visible()
    button(other, "Yes").click()
    expect(other.get_by_text("1 answered")).to_be_visible()
    button(first, "No").click()
    expect(first.get_by_text("has been answered elsewhere, with Yes")).to_be_visible()
    assert kind_of(server, "seen.png") == "positive"

    button(first, "Replace with mine").click()
    expect(first.get_by_text("1 answered")).to_be_visible()
    button(other, "Back").click()
    expect(other.get_by_text("Someone else changed seen.png meanwhile")).to_be_visible()
    assert kind_of(server, "seen.png") == "negative"


def test_an_alias_that_another_admin_has_moved_says_so(tab, server, grown):
    first, other = tab(), tab()
    for page, release in ((first, grown.first), (other, grown.second)):
        go(page, "Releases")
        button(page, f"Point an alias at release {release}").click()
        page.get_by_role("dialog").get_by_label("Alias").fill("staging")
    button(other, "Move").click()
    expect(other.get_by_text(f"staging is at release {grown.second}.")).to_be_visible()
    button(first, "Move").click()
    expect(first.get_by_role("dialog")).to_contain_text(
        f"Someone moved staging to release {grown.second} meanwhile."
    )
    assert Registry.open(server.registry).aliases.get("staging").release == grown.second
    button(first, "Move").click()
    expect(first.get_by_text(f"staging is at release {grown.first}.")).to_be_visible()
