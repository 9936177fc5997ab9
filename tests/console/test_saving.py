"""No label is lost, and none is called saved before it is."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import (
    brush,
    button,
    counts,
    drag,
    go,
    is_saved,
    mask_of,
    on_screen,
    open_class,
    saved,
    select,
    start,
    stored,
)
from tests.console.network import Network
from tests.support.processes import TOKEN, Server, free_port
from tests.support.shapes import WIDTH, scene

LABELS = "**/v1/admin/examples/*?*if_version=*"


def is_unsaved(page):
    expect(page.get_by_text("Not saved yet", exact=True)).to_be_visible()


def test_an_open_tab_sends_the_edits_of_a_tab_that_was_closed(page, server):
    start(page, "left behind", saved(scene(0)[0], "a.png"))
    is_saved(page)
    other = page.context.new_page()
    other.add_init_script(f"sessionStorage.setItem('everseg-token', {TOKEN!r})")
    other.goto(server.url)
    open_class(other, "left behind")
    is_saved(other)
    Network(other).cut()
    brush(other, 30)
    is_unsaved(other)
    assert counts(server, "left behind") == (0, 0)
    other.close()
    expect(page.get_by_text("1 with it, 0 without")).to_be_visible()
    assert mask_of(server, "left behind", "a.png")[30, 100]


def test_an_edit_outlasts_a_refused_token(page, server):
    start(page, "refused", saved(scene(0)[0], "a.png"))
    is_saved(page)
    page.evaluate("sessionStorage.setItem('everseg-token', 'out of date')")
    brush(page, 30)
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Admin token").fill("wrong")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("did not accept")
    button(dialog, "Cancel").click()
    is_unsaved(page)
    brush(page, 140)
    expect(button(page, "2 edits not saved")).to_be_visible()
    button(page, "Sign in").click()
    dialog.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")
    is_saved(page)
    assert mask_of(server, "refused", "a.png")[[30, 140], 100].all()


def test_the_painter_and_its_edits_outlast_an_outage(tab, empty_registry):
    port = free_port()
    with Server(empty_registry, port=port) as first:
        page = tab(first.url)
        start(page, "thing", saved(scene(0)[0], "a.png"), saved(scene(1)[0], "b.png"))
        is_saved(page)
    brush(page, 30)
    is_unsaved(page)
    select(page, "b.png")
    expect(page.get_by_text("This photo cannot be opened")).to_be_visible()
    expect(page.get_by_text("Saved", exact=True)).to_have_count(0)
    with Server(empty_registry, port=port) as second:
        is_saved(page)
        brush(page, 140)
        expect(page.get_by_text("2 with it")).to_be_visible()
        assert mask_of(second, "thing", "a.png")[30, 100]
        assert mask_of(second, "thing", "b.png")[140, 100]
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("arrives", [False, True])
def test_edits_outlast_a_reload_and_are_made_once(page, server, arrives):
    """With `arrives`, the server saves them, and only its answer is lost."""
    name = f"reloaded {arrives}"
    start(page, name, saved(scene(0)[0], "a.png"))

    def cut_off(route):
        if arrives:
            route.fetch()
        route.abort()

    page.route(LABELS, cut_off)
    brush(page, 30)
    is_unsaved(page)
    page.reload()
    page.unroute_all(behavior="ignoreErrors")
    is_saved(page)
    [example] = server.admin.get("/v1/admin/examples", params={"class": name}).json()["examples"]
    assert example["version"] == 2 and mask_of(server, name, "a.png")[30, 100]


def test_an_edit_that_the_server_refuses_stays_until_it_is_discarded(page, server):
    start(page, "gone", saved(scene(0)[0], "a.png"))
    refusal = {"error": "the labels are too large", "code": "too_large"}
    page.route(LABELS, lambda route: route.fulfill(status=413, json=refusal), times=1)
    brush(page, 30)
    button(page, "1 edit not saved").click()
    expect(page.get_by_role("dialog")).to_contain_text("The labels are too large")
    button(page, "Discard").click()
    button(page.get_by_role("dialog", name="Discard"), "Discard").click()
    button(page, "Try now").click()
    is_saved(page)
    assert counts(server, "gone") == (0, 0)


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

    brush(first, 85)
    is_saved(first)
    second.get_by_label("The class is not in this photo").click()
    expect(second.get_by_text("its labels were not replaced")).to_be_visible()
    assert mask_of(server, "shared", "a.png")[[30, 85, 140], 100].all()


def test_after_a_reload_changes_can_be_undone_and_a_removed_photo_mended(page, server):
    start(page, "undone", saved(scene(0)[0], "a.png"))
    brush(page, 30)
    is_saved(page)
    stroke = mask_of(server, "undone", "a.png")
    page.get_by_label("The class is not in this photo").check()
    is_saved(page)
    page.reload()
    button(page, "Undo").click()
    expect(page.get_by_text("1 with it, 0 without")).to_be_visible()
    assert np.array_equal(mask_of(server, "undone", "a.png"), stroke)

    aside = page.get_by_role("region", name="Set aside")
    for take_back in (lambda: button(page, "Restore").click(), lambda: brush(page, 140)):
        button(page, "Remove photo").click()
        expect(aside.get_by_title("a.png")).to_be_visible()
        assert counts(server, "undone") == (0, 0)
        page.reload()
        take_back()
        expect(page.get_by_text("1 with it")).to_be_visible()
    assert mask_of(server, "undone", "a.png")[[30, 140], 100].all()

    button(page, "Remove photo").click()
    button(page, "Delete photo").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(button(page, "Choose photos")).to_be_visible()
    assert stored(server, "undone") == {}
