"""What a user does on the page."""

import base64
import io

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import expect

from everseg_core.masks.rle import Rle
from everseg_datasets import open_dataset
from everseg_registry.examples.model import Labels
from tests.support.shapes import WIDTH


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def double_click(target, between=lambda: None):
    """The page may change `between` the two clicks, as it does under a slow hand."""
    target.click()
    between()
    target.page.mouse.down(click_count=2)
    target.page.mouse.up(click_count=2)


def go(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    page.get_by_role("heading", name=name, level=1).wait_for()


def choose(page, name, *files):
    with page.expect_file_chooser() as chooser:
        button(page, name).click()
    chooser.value.set_files(files)


def saved(image, name, *, sideways=False):
    """A file to choose. `sideways` stores it as a phone held upright does."""
    exif, buffer = Image.Exif(), io.BytesIO()
    buffer.name = name
    if sideways:
        image, exif[ExifTags.Base.Orientation] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(buffer, exif=exif)
    return {"name": name, "mimeType": "application/octet-stream", "buffer": buffer.getvalue()}


def deliver(page, kind, name, data):
    """Drop or paste a file."""
    script = """([kind, name, data]) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
        dispatchEvent(kind === "drop" ? new DragEvent(kind, { dataTransfer: files })
                                      : new ClipboardEvent(kind, { clipboardData: files }));
    }"""
    page.evaluate(script, [kind, name, base64.b64encode(data).decode()])


def on_screen(page, points, width):
    """Points of a photo that is `width` wide, where the painter shows them."""
    painter = page.get_by_label("Painting area")
    expect(painter).to_have_attribute("aria-busy", "false")
    painter.scroll_into_view_if_needed()
    box = painter.bounding_box()
    return (np.array(points) * box["width"] / width + [box["x"], box["y"]]).tolist()


def drag(page, points, width):
    first, *rest = on_screen(page, points, width)
    page.mouse.move(*first)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point)
    page.mouse.up()


def start(page, name, *files):
    go(page, "Teach")
    page.get_by_label("Class name").fill(name)
    choose(page, "Choose photos", *files)
    expect(page.get_by_role("group", name="Examples", exact=True).locator("img")).to_have_count(
        len(files)
    )


def select(page, file):
    page.get_by_title(file, exact=True).click()


def box_around(page, mask):
    x, y, width, height = Rle.encode(mask).bbox()
    drag(page, [(x - 2, y - 2), (x + width + 2, y + height + 2)], WIDTH)


def brush(page, y, width=WIDTH):
    page.get_by_label("Brush").check()
    drag(page, [(20, y), (200, y)], width)


def open_class(page, name):
    go(page, "Teach")
    page.get_by_label("Class name").fill(name)
    page.keyboard.press("Enter")


def review(page, name, *files):
    go(page, "Review")
    page.get_by_role("combobox", name="Class", exact=True).select_option(name)
    choose(page, "Add photos", *files)
    page.locator("#review-stage img").wait_for()


def is_saved(page):
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def broken_words(panel):
    """The words in it that a line break splits, or that its edge cuts off."""
    script = """(panel) => {
        const [texts, broken] = [document.createTreeWalker(panel, NodeFilter.SHOW_TEXT), []];
        for (let text; (text = texts.nextNode()); ) {
            for (const { 0: word, index } of text.data.matchAll(/[A-Za-z]+/g)) {
                const range = new Range();
                range.setStart(text, index);
                range.setEnd(text, index + word.length);
                const [first, second] = range.getClientRects();
                if (second || first?.right > panel.getBoundingClientRect().right) broken.push(word);
            }
        }
        return broken;
    }"""
    return panel.evaluate(script)


def classes_of(server):
    return server.admin.get("/v1/classes").json()["classes"]


def served(server, name):
    return next((entry for entry in classes_of(server) if entry["name"] == name), None)


def stored(server, name):
    """By file name, what the server keeps: the kind, and the labels."""
    query, found = {"class": name}, {}
    for one in server.admin.get("/v1/admin/examples", params=query).json()["examples"]:
        labels = server.admin.get(f"/v1/admin/examples/{one['photo']}", params=query).json()[
            "labels"
        ]
        found[one["name"]] = (one["kind"], labels and Labels(**labels))
    return found


def counts(server, name):
    """Of the photos in use: with the class, and without."""
    listed = server.admin.get("/v1/admin/examples", params={"class": name}).json()
    return listed["images"], listed["negatives"]


def mask_of(server, name, file):
    return Rle.union(stored(server, name)[file][1].objects).decode()


def kept_examples(page):
    """(image, masks by class) of each example, as the trainer reads the console's zip."""
    with page.expect_download() as download:
        button(page, "Download examples").click()
    file = download.value.path().with_suffix(".zip")
    download.value.save_as(file)
    with open_dataset(file) as dataset:
        return [(np.asarray(Image.open(s.image)), s.read_masks().by_class) for s in dataset.samples]
