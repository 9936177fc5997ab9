"""A microscope's files: their channels, pages and unit."""

import base64
import csv
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import everseg
from tests.console.actions import (
    brush,
    button,
    choose,
    go,
    is_saved,
    open_class,
    review,
    served,
    start,
    stored,
)
from tests.core.media.test_tiff import tiff
from tests.support import CAT, eventually
from tests.support.shapes import BALLS, WIDTH, scene

NAMES = ["DAPI", "<b>GFP", "c", "d", "e"]
GREY_CAT = np.asarray(Image.open(CAT).convert("L"))
CAT_FILE = {"name": "cat.jpg", "mimeType": "", "buffer": CAT.read_bytes()}


def stack(name, planes, *, pages=1, names=NAMES):
    """An OME-TIFF to choose, whose pixels are half a micrometre wide."""
    metadata = {"axes": "TCYX", "Channel": {"Name": names[: len(planes)]}}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    data = tiff(np.array([planes] * pages), ome=True, photometric="minisblack", metadata=metadata)
    return {"name": name, "mimeType": "", "buffer": data}


def second_of(count, plane):
    """The other channels are dark."""
    return [plane if index == 1 else np.zeros_like(plane) for index in range(count)]


def grey_scene(index):
    return np.asarray(scene(index)[0].convert("L"))


def pick(page, *labels):
    dialog = page.get_by_role("dialog")
    for place, label in zip(("First", "Second"), labels, strict=False):
        dialog.get_by_label(f"{place} channel").select_option(label=label)
    button(dialog, "Use these").click()
    expect(dialog).to_have_count(0)


def shows(image, plane):
    """Whether the picture on the page is this plane, in grey."""
    script = """(image) => {
        if (!image.complete || !image.naturalWidth) return null;
        const canvas = Object.assign(document.createElement("canvas"), { width: 48, height: 48 });
        Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" })
            .drawImage(image, 0, 0, 48, 48);
        return canvas.toDataURL().split(",")[1];
    }"""
    if not (data := image.evaluate(script)):
        return False
    drawn = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"), float)
    wanted = np.asarray(Image.fromarray(plane).resize((48, 48), Image.Resampling.BOX))
    return np.abs(drawn - wanted[..., None]).mean() < 10


def readings(server, name):
    listed = server.admin.get("/v1/admin/examples", params={"class": name}).json()["examples"]
    return {one["name"]: one.get("reading", {}).get("channels") for one in listed}


def test_try_names_the_page_takes_a_choice_of_channels_and_measures_in_the_files_unit(page, server):
    files = [stack(f"{n}.tif", second_of(2, GREY_CAT[n:]), pages=5) for n in range(2)]
    choose(page, "Choose photos", *files)
    result = page.get_by_role("article")
    expect(result).to_contain_text("0.tifpage 1 of 5 · channels DAPI, <b>GFP")
    expect(page.get_by_title("1.tif")).to_be_visible()
    assert not shows(result.get_by_alt_text("0.tif"), GREY_CAT)
    button(result, "Channels").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("First channel").select_option("2")
    eventually(lambda: shows(dialog.get_by_alt_text("What the networks see"), GREY_CAT))
    pick(page, "2: <b>GFP", "None")
    expect(result).to_contain_text("0.tifpage 1 of 5 · channel <b>GFP")
    eventually(lambda: shows(result.get_by_alt_text("0.tif"), GREY_CAT))

    page.get_by_label("Measure", exact=True).check()
    expect(page.get_by_text("a pixel's side is 0.5 µm, as the file says")).to_be_visible()
    for heading in ("Area (µm²)", "Perimeter (µm)", "Mean <b>GFP"):
        expect(button(result, heading)).to_be_attached()
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    row = next(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    route = "/v1/segment?refine=true&measure=true&channels=2"
    own = server.admin.post(route, content=files[0]["buffer"]).json()["segments"][0]
    assert (float(row["area"]), row["pixel_size"], row["unit"]) == (own["area"] / 4, "0.5", "µm")

    page.get_by_title("1.tif").click()
    expect(result).to_contain_text("1.tifpage 1 of 5 · channel <b>GFP")
    page.get_by_label("Something missing?").fill("from a stack")
    button(page, "Label it").click()
    is_saved(page)
    assert readings(server, "from a stack") == {"1.tif": ["2"]}


def test_try_asks_once_about_files_with_too_many_channels(page):
    files = [stack(f"{n}.tif", second_of(5, GREY_CAT[n:])) for n in range(4)]
    choose(page, "Choose photos", *files)
    button(page.get_by_role("dialog"), "Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("and 3 more: It has 5 channels, and none was")
    choose(page, "Choose photos", *files)
    pick(page, "2: <b>GFP")
    expect(page.get_by_role("group", name="Photos").get_by_role("img")).to_have_count(4)
    expect(page.get_by_role("list", name="Masks")).to_contain_text("cat")


def test_the_photos_of_a_class_share_their_channels_and_keep_their_labels(tab, server):
    page, other, name = tab(), tab(), "two stains"
    files = [stack(f"{n}.tif", second_of(2, grey_scene(n)), pages=3) for n in range(3)]
    files[1] = stack("1.tif", second_of(2, grey_scene(1)), names=["red", "far red"])
    start(page, name, *files)
    expect(page.get_by_text("page 1 of 3 · channels DAPI, <b>GFP")).to_be_visible()
    open_class(other, name)
    is_saved(other)
    brush(page, 30, WIDTH)
    is_saved(page)
    labels = stored(server, name)["0.tif"]
    button(page, "Channels").click()
    pick(page, "2: <b>GFP", "None")
    for one in (page, other):
        expect(one.get_by_text("page 1 of 3 · channel <b>GFP")).to_be_visible()
        eventually(lambda one=one: shows(one.locator("#paint-photo"), grey_scene(0)))
    eventually(lambda: shows(page.get_by_title("2.tif").locator("img"), grey_scene(2)))
    assert stored(server, name)["0.tif"] == labels
    brush(page, 90, WIDTH)
    choose(other, "Add photos", stack("3.tif", second_of(2, grey_scene(3))), CAT_FILE)
    expect(page.get_by_title("cat.jpg")).to_be_visible()
    is_saved(page)
    second = {key: ["2"] for key in ["0.tif", "2.tif", "3.tif"]}
    assert readings(server, name) == second | {"1.tif": ["1", "2"], "cat.jpg": None}
    assert len(stored(server, name)["0.tif"][1].objects) == 2

    listed = server.admin.get("/v1/admin/examples", params={"class": name}).json()
    route = f"/v1/admin/examples/{listed['examples'][-1]['photo']}/channels"
    for channels, behind, code in (("1", 1, "stale_example"), ("9", 0, "unknown_channel")):
        query = {"class": name, "channels": channels, "if_version": listed["version"] - behind}
        assert server.admin.post(route, params=query).json()["code"] == code


def test_teach_asks_once_about_files_with_too_many_channels_and_they_wait_until_then(page, server):
    files = [stack(f"{n}.tif", second_of(5, grey_scene(n))) for n in range(3)]
    open_class(page, "five stains")
    choose(page, "Choose photos", *files)
    button(page.get_by_role("dialog"), "Cancel").click()
    expect(page.get_by_text("The rest wait in this browser")).to_be_visible()
    button(page, "3 photos not saved").click()
    expect(page.get_by_role("dialog")).to_contain_text("It has 5 channels, and none was chosen")
    button(page, "Try now").click()
    pick(page, "2: <b>GFP")
    is_saved(page)
    assert readings(server, "five stains") == {key: ["2"] for key in ["0.tif", "1.tif", "2.tif"]}


def test_a_class_is_asked_about_the_channels_that_it_was_learned_from(page, server, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for index in BALLS[:3]:
        file = stack(f"{index}.tif", second_of(2, grey_scene(index)))
        (tmp_path / "images" / file["name"]).write_bytes(file["buffer"])
        Image.fromarray(scene(index)[1] == 1).save(tmp_path / f"masks/{index}.png")
    options = {"classes": "glow", "layer": "glows", "add": True, "quick": True, "detail": "low"}
    everseg.learn(tmp_path, registry=server.registry, channels=2, **options)
    entry = eventually(lambda: served(server, "glow"))
    swapped = stack("swapped.tif", second_of(2, grey_scene(9))[::-1], names=NAMES[1::-1])

    review(page, "glow", swapped)
    expect(page.get_by_text("channel <b>GFP", exact=True)).to_be_visible()
    button(page, "Yes").click()
    expect(page.get_by_text("1 answered")).to_be_visible()
    assert readings(server, "glow")["swapped.tif"] == ["1"]

    go(page, "Try")
    choose(page, "Choose photos", swapped)
    notice = page.get_by_text("glow was learned from other channels: <b>GFP")
    button(notice, "Show those").click()
    expect(page.get_by_role("article")).to_contain_text("swapped.tifchannel <b>GFP")
    expect(page.get_by_role("list", name="Masks")).to_contain_text("glow")
    expect(notice).to_have_count(0)
    server.admin.delete(f"/v1/admin/classes/{entry['id']}").raise_for_status()
