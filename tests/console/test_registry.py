from playwright.sync_api import expect

from everseg_cascade.classes.names import file_stem
from tests.console.actions import button, choose, go
from tests.console.conftest import KEY
from tests.support.classes import unrelated
from tests.support.processes import TOKEN

NAME = "<script>alert(1)</script> ü"


def class_file(seed):
    return {"name": "odd.everseg", "mimeType": "", "buffer": unrelated(NAME, seed)}


def test_add_replace_download_remove_and_roll_back(stranger, server):
    page, dialog = stranger, stranger.get_by_role("dialog")
    first = server.admin.get("/v1/classes").json()["release"] + 1
    page.goto(f"{server.url}/#classes")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_label("Filter by name").fill("SCRIPT")
    card = page.get_by_role("listitem").filter(has=page.get_by_role("heading", name=NAME))

    choose(page, "Add a class file", class_file(1))
    button(dialog, "Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Admin token needed")
    choose(page, "Add a class file", class_file(1))
    page.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(card).to_contain_text("version 1")
    choose(page, "Add a class file", class_file(2))
    button(dialog, "Replace").click()
    expect(card).to_contain_text("version 2")
    with page.expect_download() as download:
        button(page, f"Download {NAME}").click()
    assert download.value.path().read_bytes() == unrelated(NAME, 2)
    assert download.value.suggested_filename.endswith(f"{file_stem(NAME)[-8:]}.everseg")

    button(page, f"Remove {NAME}").press("Enter")
    button(dialog, "Remove").press("Enter")
    expect(page.get_by_text("No class has such a name")).to_be_visible()
    go(page, "Releases")
    expect(page.get_by_role("heading", level=2).first).to_have_text(f"remove {NAME}")
    button(page, f"Roll back to release {first}").click()
    expect(dialog).to_contain_text(f"Returns: {NAME}")
    button(dialog, "Roll back").click()
    expect(page.get_by_role("banner")).to_contain_text(f"Release {first + 3}")
    go(page, "Classes")
    expect(card).to_contain_text("version 1")
    button(page, "Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0
