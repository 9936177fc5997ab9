"""Clicks, uploads and edits reach the server in their order, whatever comes between."""

import random

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from everseg_registry.examples.model import Labels
from tests.console.actions import (
    button,
    choose,
    counts,
    drag,
    go,
    is_saved,
    mask_of,
    on_screen,
    open_class,
    saved,
    start,
    stored,
)
from tests.console.network import PROMPTS, SAVES, UPLOADS, Network
from tests.support import eventually
from tests.support.shapes import HEIGHT, WIDTH

DISCS = [(x, y) for y in (30, 95) for x in (40, 120, 200)]
STROKES = [(x, 155) for x in (40, 120, 200)]
ABSENT = "The class is not in this photo"


def discs():
    pixels, (y, x) = np.full((HEIGHT, WIDTH, 3), 70, np.uint8), np.ogrid[:HEIGHT, :WIDTH]
    for number, (left, top) in enumerate(DISCS):
        pixels[np.hypot(x - left, y - top) < 15] = 250, 40 * number, 30
    return saved(Image.fromarray(pixels), "discs.png")


class Painter:
    """Teach, open on the discs. Unlike `on_screen`, it does not wait for a click's answer."""

    def __init__(self, page, server, name):
        self.page, self._server, self._name = page, server, name
        self.network = Network(page)
        start(page, name, discs())
        is_saved(page)

    def click(self, point, tool="Select"):
        self.page.get_by_role("radio", name=tool, exact=True).check()
        self.page.mouse.click(*self._on_screen(point))

    def stroke(self, point):
        self.page.get_by_label("Brush").check()
        self.page.mouse.move(*self._on_screen(np.subtract(point, (12, 0))))
        self.page.mouse.down()
        self.page.mouse.move(*self._on_screen(np.add(point, (12, 0))))
        self.page.mouse.up()

    def kept(self):
        """Once all is saved: "absent", or the places that are labelled, each by one object."""
        self.network.mend()
        is_saved(self.page)
        kind, labels = stored(self._server, self._name)["discs.png"]
        masks = [one.decode() for one in (labels or Labels()).objects]
        places = [(x, y) for mask in masks for x, y in DISCS + STROKES if mask[y, x]]
        assert len(places) == len(set(places)) == len(masks)
        return "absent" if kind == "negative" else set(places)

    def _on_screen(self, point):
        box = self.page.get_by_label("Painting area").bounding_box()
        return (np.array(point) * box["width"] / WIDTH + [box["x"], box["y"]]).tolist()


def test_clicks_wait_through_an_outage_and_a_reload_and_leaving_asks(page, server):
    painter, asked = Painter(page, server, "waiting clicks"), []
    page.on("dialog", lambda dialog: asked.append(dialog.type))
    painter.network.cut()
    painter.click(DISCS[0])
    painter.click(DISCS[2])
    expect(button(page, "2 edits not saved")).to_be_visible()
    expect(page.get_by_text("Not saved yet", exact=True)).to_be_visible()
    painter.network.hold(PROMPTS)
    page.reload()
    expect(page.get_by_text("Looking…")).to_be_visible()
    assert painter.kept() == {DISCS[0], DISCS[2]}
    page.reload()
    assert asked == ["beforeunload"]


def test_thirty_photos_wait_through_a_reload_with_their_progress(page, server):
    names = [f"{number}.png" for number in range(30)]
    files = [saved(Image.new("RGB", (32, 32), (n, 0, 0)), name) for n, name in enumerate(names)]
    network = Network(page)
    network.hold(UPLOADS, after=2)
    open_class(page, "thirty")
    choose(page, "Choose photos", *files)
    expect(page.get_by_text("2 of 30 photos uploaded")).to_be_visible()
    expect(page.get_by_text("Saving…")).to_be_visible()
    expect(page.locator("#paint-name")).to_have_text("0.png")
    network.wait_until_held()
    page.reload()
    expect(page.get_by_text("0 of 28 photos uploaded")).to_be_visible()
    network.mend()
    is_saved(page)
    assert list(stored(server, "thirty")) == names
    expect(page.get_by_label("Uploads")).to_be_hidden()


def test_photos_can_be_chosen_during_an_outage(page, server):
    network = Network(page)
    open_class(page, "offline")
    network.cut()
    choose(page, "Choose photos", discs())
    expect(button(page, "1 photo not saved")).to_be_visible()
    network.mend()
    is_saved(page)
    assert list(stored(server, "offline")) == ["discs.png"]


def test_an_edit_that_an_earlier_version_left_in_the_outbox_is_saved(page, server):
    query = {"class": "upgraded", "file": "discs.png"}
    kept = server.admin.post("/v1/admin/examples", params=query, content=discs()["buffer"]).json()
    script = """async ([photo, height]) => {
        const { table } = await import("./console/js/state/database.js");
        const change = { type: "paint", mask: Uint32Array.of(height, 3 * height) };
        const edit = { id: "1 000000000 old", name: "upgraded", photo, file: "discs.png", change };
        await table("everseg-outbox /")((rows) => rows.put(edit));
    }"""
    page.evaluate(script, [kept["photo"], HEIGHT])
    page.reload()
    eventually(lambda: counts(server, "upgraded") == (1, 0))
    assert np.flatnonzero(mask_of(server, "upgraded", "discs.png").all(0)).tolist() == [1, 2]


def test_an_undo_and_a_tick_come_after_the_click_that_is_being_answered(page, server):
    painter = Painter(page, server, "in order")
    painter.click(DISCS[0])
    assert painter.kept() == {DISCS[0]}
    painter.network.hold(PROMPTS)
    painter.click(DISCS[2])
    painter.network.wait_until_held()
    button(page, "Undo").click()
    assert painter.kept() == {DISCS[0]}

    painter.network.hold(PROMPTS)
    button(page, "Redo").click()
    page.get_by_label(ABSENT).check()
    assert painter.kept() == "absent"
    button(page, "Undo").click()
    assert painter.kept() == {DISCS[0], DISCS[2]}


def test_a_tick_that_waited_replaces_nothing_that_its_maker_never_saw(tab, server):
    painter, other = Painter(tab(), server, "unseen work"), tab()
    painter.network.hold(PROMPTS)
    painter.click(DISCS[0])
    painter.page.get_by_label(ABSENT).check()
    open_class(other, "unseen work")
    other.mouse.click(*on_screen(other, [DISCS[2]], WIDTH)[0])
    expect(other.get_by_text("1 with it")).to_be_visible()
    painter.page.reload()
    assert painter.kept() == {DISCS[0], DISCS[2]}
    expect(painter.page.get_by_text("its labels were not replaced")).to_be_visible()


def test_a_click_or_a_box_on_a_labelled_object_refines_it(page, server):
    painter, (x, y) = Painter(page, server, "refined"), DISCS[0]
    page.get_by_label("Polygon").check()
    for corner in on_screen(page, [(x - 17, y - 17), (x + 17, y - 17), (x + 17, y + 17)], WIDTH):
        page.mouse.click(*corner)
    page.mouse.click(*on_screen(page, [(x - 17, y + 17)], WIDTH)[0])
    page.keyboard.press("Enter")
    painter.click(DISCS[2])
    painter.click(DISCS[0])
    painter.click(np.add(DISCS[2], 5))
    button(page, "Next object").click()
    drag(page, [(x - 20, y - 20), (x + 20, y + 20)], WIDTH)
    assert painter.kept() == {DISCS[0], DISCS[2]}
    assert not mask_of(server, "refined", "discs.png")[y - 15, x - 15]  # The square is a disc now.


def test_a_tick_in_a_labelled_area_is_about_that_area_alone(page, server):
    Painter(page, server, "partly")
    page.get_by_role("radio", name="Labelled area").check()
    drag(page, [(10, 120), (230, 175)], WIDTH)
    page.get_by_label(f"{ABSENT}’s labelled area").check()
    is_saved(page)
    kind, labels = stored(server, "partly")["discs.png"]
    void = labels.void.decode()
    assert kind == "negative" and void[:115].all() and not void[125:170, 15:225].any()
    page.reload()
    button(page, "Whole photo").click()
    expect(page.get_by_label(ABSENT)).not_to_be_checked()
    is_saved(page)
    assert counts(server, "partly") == (0, 0)


def test_an_unlearned_class_is_renamed_and_a_refused_name_keeps_its_dialog(page, server):
    painter, dialog = Painter(page, server, "mispelt"), page.get_by_role("dialog")
    painter.stroke(STROKES[0])
    page.get_by_label("Layer", exact=True).fill("parts")
    button(page, "Rename").click()
    dialog.get_by_label("Name").fill("cat")
    button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("to another class")
    dialog.get_by_label("Name").fill("misspelt")
    button(dialog, "Save").click()
    expect(page.get_by_label("Class name")).to_have_value("misspelt")
    expect(page.get_by_label("Layer", exact=True)).to_have_value("parts")
    is_saved(page)
    painter.stroke(STROKES[1])
    is_saved(page)
    assert mask_of(server, "misspelt", "discs.png")[155, [40, 120]].all()
    assert stored(server, "mispelt") == {}

    go(page, "Classes")
    button(page, "Edit dog").click()
    dialog.get_by_label("Name").fill("misspelt")
    button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has examples")
    expect(dialog.get_by_label("Name")).to_have_value("misspelt")


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_work_and_faults_ends_as_a_simple_model_does(page, server, seed):
    """The model is a list of states, each "absent" or a set of places, and a place in that list."""
    rng, painter = random.Random(seed), Painter(page, server, f"model {seed}")
    network, states, now, story = painter.network, [set()], 0, []
    faults = {
        "outage": network.cut,
        "slow clicks": lambda: network.hold(PROMPTS),
        "slow saves": lambda: network.hold(SAVES),
        "lost replies": lambda: network.lose_replies(SAVES),
    }
    weights = {"click": 6, "stroke": 3, "delete": 2, "tick": 1, "undo": 5, "redo": 4}
    weights |= {"fault": 4, "reload": 1, "check": 1}
    while len(story) < 45:
        [action] = rng.choices([*weights], [*weights.values()])
        places, made = set() if states[now] == "absent" else states[now], None
        free = [one for one in (DISCS if action == "click" else STROKES) if one not in places]
        if action in {"click", "stroke"} and free:
            getattr(painter, action)(place := rng.choice(free))
            made = places | {place}
        elif action == "delete" and places:
            painter.click(place := rng.choice(sorted(places)), "Delete")
            made = places - {place}
        elif action == "tick" and places:
            if not page.get_by_label(ABSENT).is_checked():  # It is, until a later click's answer.
                page.get_by_label(ABSENT).click()
                made = "absent"
        elif action == "undo" and now > 0:
            button(page, "Undo").click()
            now -= 1
        elif action == "redo" and now < len(states) - 1:
            button(page, "Redo").click()
            now += 1
        elif action == "fault":
            network.mend()
            faults[action := rng.choice([*faults])]()
        elif action == "reload":
            network.hold(rng.choice([PROMPTS, SAVES]))
            page.reload()
            expect(button(page, "Clear")).to_be_enabled()
            states, now = [states[now]], 0  # Undo now goes by the server's versions.
        elif action == "check":
            assert painter.kept() == states[now], story
        else:
            continue
        if made is not None:
            states, now = [*states[: now + 1], made], now + 1
        story.append(action)
    assert painter.kept() == states[now], story
