"""From good parts alone to an anomaly class, and on to a named defect."""

import pytest
from playwright.sync_api import expect

import everseg
from tests.conftest import copy_registry
from tests.console.actions import (
    broken_words,
    button,
    choose,
    counts,
    drag,
    go,
    is_saved,
    mask_of,
    open_class,
    review,
    saved,
    served,
    stored,
)
from tests.console.network import UPLOADS, Network
from tests.support import CAT, eventually
from tests.support.jobs import zipped
from tests.support.parts import SIDE, part, write_parts
from tests.support.processes import Server

STAIN = 16


def photo(seed, stain=0, name=None):
    return saved(part(seed, stain)[0], name or f"{seed}.png")


@pytest.fixture(scope="module")
def line(browser, starter_template, tmp_path_factory):
    """A server that collects, with the anomaly class "flaw", learned from ten kept plates."""
    folder = tmp_path_factory.mktemp("line")
    registry = copy_registry(starter_template, folder / "registry")
    good = write_parts(folder / "good", range(10))
    everseg.learn(classes="flaw", good=good, add=True, registry=registry)
    with Server(registry, "--collect", 5) as running:
        yield running


def waiting(server):
    listed = server.admin.get("/v1/admin/examples?class=flaw").json()["examples"]
    return [one for one in listed if one["kind"] == "unlabelled"]


def forget_collected(server):
    for one in waiting(server):
        query = {"class": "flaw", "if_version": one["version"]}
        server.admin.delete(f"/v1/admin/examples/{one['photo']}", params=query).raise_for_status()


def test_good_parts_are_taught_with_no_painting(tab, line):
    page, name = tab(line.url), "blemish"
    network, job = Network(page), page.get_by_role("region", name="Training job")
    open_class(page, "cat")
    page.get_by_label("Good parts", exact=True).check()
    expect(page.get_by_label("Class name")).to_have_value("")
    network.hold(UPLOADS, after=1)
    choose(page, "Choose photos", *map(photo, range(20, 24)))
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("dog")
    button(dialog, "Continue").click()
    expect(dialog.get_by_role("alert")).to_contain_text("is learned from labelled photos")
    dialog.get_by_label("Name").fill(name)
    button(dialog, "Continue").click()
    expect(page.get_by_text("1 of 4 photos uploaded")).to_be_visible()
    network.wait_until_held()
    page.reload()
    network.mend()
    expect(page.get_by_text("4 good parts, 0 faulty")).to_be_visible()
    expect(page.get_by_label("Good parts", exact=True)).to_be_checked()
    expect(page.get_by_label("Brush")).to_be_hidden()
    drag(page, [(60, 60), (160, 160)], SIDE)
    is_saved(page)
    assert counts(line, name) == (0, 4)

    button(page, "Learn").click()
    expect(job.get_by_role("alert")).to_contain_text(
        "needs 5 different photos of good parts, and has 4"
    )
    choose(page, "Add photos", *map(photo, range(24, 31)), photo(31, STAIN, "odd.png"))
    expect(job).to_be_hidden()
    button(page, "Learn").click()
    expect(job).to_contain_text(f"12 good parts, 0 faulty · layer {name} · anomaly head")
    expect(job).to_contain_text("Good parts rejected")
    expect(job).to_contain_text("These good parts are unlike the others: odd.png")
    card = served(line, name)["card"]
    share = card["settings"]["expected_false_alarms"]
    expect(job).to_contain_text(f"Expect it to reject about {share:.1%} of good parts")
    assert broken_words(job) == []

    button(job, "Open odd.png").click()
    expect(page.locator("#paint-name")).to_have_text("odd.png")
    is_saved(page)
    button(page, "Remove photo").click()
    button(page, "Preview the next version").click()
    expect(job).to_contain_text("11 good parts, 0 faulty")
    job.get_by_role("button", name="Publish").click()
    expect(button(job, "Try it")).to_be_visible()
    go(page, "Classes")
    listed = page.get_by_role("listitem").filter(has=button(page, f"Improve {name}"))
    expect(listed).to_contain_text("11 good parts, 0 faulty · anomaly head · expected to reject")
    line.admin.delete(f"/v1/admin/classes/{served(line, name)['id']}").raise_for_status()


def test_another_admin_goes_on_with_good_parts_that_are_not_learned_yet(tab, line):
    first, second, name = tab(line.url), tab(line.url), "speck"
    go(first, "Teach")
    first.get_by_label("Good parts", exact=True).check()
    first.get_by_label("Class name").fill(name)
    choose(first, "Choose photos", *map(photo, range(20, 23)))
    eventually(lambda: counts(line, name) == (0, 3))
    open_class(second, name)
    expect(second.get_by_text("3 good parts, 0 faulty")).to_be_visible()
    choose(second, "Add photos", *map(photo, range(23, 31)), photo(31, STAIN, "20.png"))
    button(second, "Learn").click()
    job = second.get_by_role("region", name="Training job")
    expect(job).to_contain_text(f"12 good parts, 0 faulty · layer {name} · anomaly head")
    expect(job).to_contain_text("unlike the others: 20.png")  # Two photos have that name.
    expect(button(job, "Open 20.png").first).to_be_visible()
    line.admin.delete(f"/v1/admin/classes/{served(line, name)['id']}").raise_for_status()


def test_review_shows_the_mask_once_an_outage_is_over(tab, line):
    forget_collected(line)
    page = tab(line.url)
    network, mask = Network(page), page.locator("#review-stage canvas.mask")
    review(page, "flaw", photo(43, STAIN), photo(44, STAIN))
    expect(mask).to_be_visible()
    network.cut()
    button(page, "Skip").click()
    note = page.get_by_text("The mask will appear when the server answers again")
    expect(note).to_be_visible()
    expect(mask).to_have_count(0)
    network.mend()
    expect(mask).to_be_visible()
    expect(note).to_be_hidden()


def test_a_photo_of_another_kind_is_unchecked_and_never_good(tab, line):
    page = tab(line.url)
    result, verdict = page.get_by_role("article"), page.get_by_text("it is like the good parts")
    choose(page, "Choose photos", photo(0))
    expect(verdict).to_contain_text("Good Checked for flaw")
    choose(page, "Add photos", CAT)
    expect(result.get_by_role("list", name="Tags")).to_contain_text("cat")
    expect(result).to_contain_text("This photo was not checked for flaw.")
    expect(result.get_by_role("list", name="Tags")).not_to_contain_text("flaw")
    expect(verdict).to_have_count(0)

    choose(page, "Add photos", photo(40, STAIN))
    expect(result.get_by_role("list", name="Masks")).to_contain_text("flaw")
    page.get_by_label("Least area").fill("9999999")
    page.keyboard.press("Enter")
    expect(result).to_contain_text("Nothing that this release knows")
    expect(result.get_by_role("list", name="Tags")).to_contain_text("flaw (present)")
    expect(verdict).to_have_count(0)

    eventually(lambda: waiting(line))
    forget_collected(line)
    review(page, "flaw", CAT)
    expect(page.get_by_text("Not checked: this photo is unlike")).to_be_visible()
    expect(page.locator("#review-tally")).not_to_contain_text("confidence")


def test_what_it_finds_waits_in_review_for_a_good_part_or_a_named_defect(tab, line):
    forget_collected(line)
    line.admin.post("/v1/segment", content=photo(41, STAIN)["buffer"]).raise_for_status()
    eventually(lambda: waiting(line))
    page = tab(line.url)
    dialog = page.get_by_role("dialog")
    go(page, "Review")
    button(page, "flaw: 1 collected photo").click()
    expect(page.get_by_text("Is this part faulty?")).to_be_visible()
    expect(page.locator("#review-stage canvas.mask")).to_be_visible()
    file = page.locator("#review-name").text_content()
    page.keyboard.press("d")
    expect(page.get_by_role("dialog", name="What is this defect called?")).to_be_visible()
    assert dialog.get_by_label("Name").input_value() == ""
    dialog.get_by_label("Name").fill("flaw")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("a name of its own")
    dialog.get_by_label("Name").fill("rust")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 answered · 0 to go")).to_be_visible()
    expect(page.get_by_text(f"{file} is an example of rust.")).to_be_visible()
    mask = mask_of(line, "rust", file)
    assert mask[part(41, STAIN)[1]].mean() > 0.8 and mask.mean() < 0.1
    assert stored(line, "flaw")[file][0] == "positive"

    button(page, "Back").click()
    eventually(lambda: (counts(line, "rust"), counts(line, "flaw")) == ((0, 0), (0, 10)))
    expect(page.get_by_text("is an example of rust")).to_have_count(0, timeout=5_000)
    page.locator("#review-stage img").wait_for()
    button(page, "Yes, and name the defect").click()
    expect(dialog.get_by_label("Name")).to_have_value("rust")
    button(dialog, "Continue").click()
    expect(page.get_by_text("1 answered · 0 to go")).to_be_visible()

    choose(page, "Add photos", photo(42))
    page.get_by_alt_text("42.png").wait_for()
    page.keyboard.press("n")
    expect(page.get_by_text("2 answered")).to_be_visible()
    button(page, "Preview the next version").click()
    job = page.get_by_role("region", name="Training job")
    expect(job).to_contain_text("11 good parts, 1 faulty · layer flaw · anomaly head")

    open_class(page, "rust")
    expect(page.get_by_label("Label photos")).to_be_checked()
    expect(page.get_by_text("1 with it, 0 without")).to_be_visible()


def test_a_zip_of_good_parts_is_learned_in_mvtecs_layout_and_is_otherwise_sent_on(
    tab, line, tmp_path
):
    page = tab(line.url)
    job = page.get_by_role("region", name="Training job")
    good = write_parts(tmp_path / "plate/train/good", range(6))
    write_parts(tmp_path / "plate/test/stain", [9], STAIN)
    go(page, "Teach")
    page.get_by_label("Upload an export").check()
    choose(page, "Choose a zip", {"name": "a.zip", "mimeType": "", "buffer": zipped(good)})
    expect(job.get_by_role("alert")).to_contain_text("“Good parts”")
    layout = zipped(tmp_path / "plate")
    choose(page, "Choose a zip", {"name": "b.zip", "mimeType": "", "buffer": layout})
    listed = page.get_by_role("list", name="Classes in the zip")
    expect(listed).to_have_text("defect6 good parts, 0 faulty")
    button(page, "Learn").click()
    expect(job).to_contain_text("6 good parts, 0 faulty")
    line.admin.delete(f"/v1/admin/classes/{served(line, 'defect')['id']}").raise_for_status()
