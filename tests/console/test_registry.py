import re
import shutil
import subprocess

from playwright.sync_api import expect

from everseg_core.names import file_stem
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Addition, Registry
from tests.console.actions import button, choose, go, served
from tests.console.conftest import KEY
from tests.production.stack import proxy_config
from tests.support import ROOT, eventually, need
from tests.support.classes import renamed, unrelated
from tests.support.jobs import zipped
from tests.support.processes import TOKEN, Server, free_port
from tests.support.shapes import BALLS, batch

NAME = "<script>alert(1)</script> ü"


def class_file(seed):
    return {"name": "odd.everseg", "mimeType": "", "buffer": unrelated(NAME, seed)}


def test_add_replace_download_remove_and_roll_back(stranger, server):
    page, dialog = stranger, stranger.get_by_role("dialog")
    first = server.admin.get("/v1/classes").json()["release"] + 1
    page.goto(f"{server.url}/#classes")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(dialog).to_have_count(0)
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


def test_a_change_is_asked_again_if_another_admin_came_between(page, server):
    def meanwhile(name):
        server.admin.post("/v1/admin/classes?layer=others", content=unrelated(name, len(name)))

    dialog, before = page.get_by_role("dialog"), server.admin.get("/v1/classes").json()["release"]
    meanwhile("theirs")
    go(page, "Releases")
    button(page, f"Roll back to release {before}").click()
    expect(dialog).to_contain_text("Goes: theirs")
    meanwhile("theirs too")
    button(dialog, "Roll back").click()
    expect(dialog).to_contain_text("Goes: theirs, theirs too")
    button(dialog, "Cancel").click()

    button(page, f"Point an alias at release {before}").click()
    button(dialog, "Move").click()
    expect(page.get_by_title("Alias")).to_have_text("production")
    assert server.admin.get("/v1/aliases").json()["aliases"][0]["release"] == before

    go(page, "Classes")
    button(page, "Edit theirs").click()
    dialog.get_by_label("Name").fill("ours")
    server.admin.patch(
        f"/v1/admin/classes/{served(server, 'theirs')['id']}", json={"layer": "moved"}
    )
    button(dialog, "Save").click()
    expect(dialog).to_contain_text("move theirs to layer moved")
    button(dialog, "Save").click()
    assert eventually(lambda: served(server, "ours"))["layer"] == "moved"

    bad = [{"name": f"{number}.everseg", "mimeType": "", "buffer": b"?"} for number in range(6)]
    choose(
        page,
        "Add a class file",
        *bad,
        {"name": "z.everseg", "mimeType": "", "buffer": unrelated("last", 3)},
    )
    expect(page.get_by_role("heading", name="last")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(6)


def test_an_edit_shows_what_another_admin_made_of_the_same_field(page, server):
    answer = server.admin.post("/v1/admin/classes?layer=first", content=unrelated("contested", 5))
    route, dialog = (
        f"/v1/admin/classes/{answer.json()['classes'][0]['id']}",
        page.get_by_role("dialog"),
    )
    go(page, "Classes")
    button(page, "Edit contested").click()
    dialog.get_by_label("Layer").fill("mine")
    server.admin.patch(route, json={"layer": "yours", "name": "settled"})
    button(dialog, "Save").click()
    expect(dialog).to_contain_text("Its layer is now yours. Saving overwrites that.")
    expect(dialog.get_by_label("Name")).to_have_value("settled")
    assert served(server, "settled")["layer"] == "yours"
    button(dialog, "Save").click()
    eventually(lambda: served(server, "settled")["layer"] == "mine")


def test_a_file_that_would_move_its_class_says_so(page, server):
    server.admin.post("/v1/admin/classes?layer=here", content=renamed("bus", "coach"))
    go(page, "Classes")
    dialog = page.get_by_role("dialog")
    for version, (original, layer) in enumerate([("train", "here"), ("boat", "there")], 2):
        file = renamed(original, "coach", layer="there")
        choose(page, "Add a class file", {"name": "c.everseg", "mimeType": "", "buffer": file})
        expect(dialog).to_contain_text("It would move from layer here to layer there")
        dialog.get_by_label("Keep it where it is").set_checked(layer == "here")
        button(dialog, "Replace").click()
        card = page.get_by_role("listitem").filter(has_text="coach")
        expect(card).to_contain_text(f"version {version}")
        assert served(server, "coach")["layer"] == layer


def test_a_server_that_follows_an_alias_says_that_it_must_move(tab, starter_registry):
    Registry.open(starter_registry).move_alias("stable", 1)
    with Server(starter_registry, "--follow", "stable") as server:
        page = tab(server.url)
        dialog = page.get_by_role("dialog")
        button(page, "A cat").click()
        page.get_by_role("slider", name="Confidence").fill("0.2")
        button(page, "Store").click()
        button(dialog, "Store").click()
        expect(page.get_by_text("the alias stable, which must move to release 2")).to_be_visible()
        go(page, "Classes")
        button(page, "Remove bus").click()
        button(dialog, "Remove").click()
        expect(page.get_by_text("must move to release 3")).to_be_visible()
        assert served(server, "bus")
        button(page, "Move it").click()
        button(dialog, "Move").click()
        expect(page.get_by_role("banner")).to_contain_text("Release 3 · follows stable")
        expect(page.get_by_text("must move")).to_have_count(0)
        assert not served(server, "bus")


def test_after_a_declined_prompt_a_key_signs_in_and_out(stranger, server):
    page, banner = stranger, stranger.get_by_role("banner")
    page.goto(server.url)
    button(page.get_by_role("dialog"), "Cancel").click()
    expect(banner).to_contain_text("Signed out")
    button(page, "Enter a key").click()
    page.get_by_label("Admin token or API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    page.get_by_label("Admin token or API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(banner).to_contain_text(re.compile(r"Release \d"))
    release = server.admin.post(
        "/v1/admin/classes?layer=late", content=unrelated("late", 4)
    ).json()["release"]
    expect(banner).to_contain_text(f"Release {release}")
    button(page, "Sign out").click()
    expect(banner).to_contain_text("Signed out")


def test_behind_nginx_a_restart_on_another_registry_removes_no_other_class(
    tab, starter_registry, empty_registry, tmp_path
):
    need(shutil.which("nginx"), "nginx")
    port, public = free_port(), free_port()
    Registry.open(empty_registry).register([Addition(unrelated("stranger", 1))])
    Registry.open(starter_registry).remove("bus")
    Registry.open(starter_registry).remove("cow")
    text = re.sub(r"replica-\d:8000", f"127.0.0.1:{port}", (ROOT / "deploy/nginx.conf").read_text())
    with subprocess.Popen(
        ["nginx", "-c", proxy_config(text, tmp_path, public), "-e", "stderr"]
    ) as proxy:
        try:
            with Server(starter_registry, port=port):
                page = tab(f"http://127.0.0.1:{public}")
                go(page, "Classes")
                button(page, "Remove aeroplane").click()
                page.get_by_role("dialog").wait_for()
            expect(page.get_by_role("banner")).to_contain_text("No connection")
            with Server(empty_registry, port=port) as restarted:
                button(page.get_by_role("dialog"), "Remove").click()
                expect(page.get_by_role("alert")).to_contain_text("has no class “aeroplane”")
                assert served(restarted, "stranger")["id"] == 1
                go(page, "Try")
                button(page, "A cat").click()
                expect(page.get_by_role("article", name="Release 2")).to_contain_text(
                    "Nothing that"
                )
        finally:
            proxy.terminate()


def test_the_routes_page_needs_no_other_host(stranger, server):
    stranger.goto(f"{server.url}/docs")
    expect(stranger.get_by_text("/v1/instances")).to_be_visible()


def test_a_server_without_keys_asks_for_the_admin_token_for_a_class_file(stranger, server):
    page, refusal = stranger, {"error": "no token", "code": "unauthorized"}

    def without_keys(route):
        if "/file" in route.request.url and "authorization" not in route.request.headers:
            route.fulfill(status=401, json=refusal)
        else:
            route.continue_(headers={"authorization": f"Bearer {KEY}"} | route.request.headers)

    page.route("**/v1/**", without_keys)
    page.goto(f"{server.url}/#classes")
    button(page, "Download cat").click()
    page.get_by_label("Admin token").fill(TOKEN)
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "cat.everseg"


def test_the_jobs_form_of_the_api_page_sends_only_what_was_filled_in(browser, server, tmp_path):
    with browser.new_page(extra_http_headers={"Authorization": f"Bearer {TOKEN}"}) as page:
        page.goto(f"{server.url}/docs")
        form = page.locator(".opblock-post", has=page.locator('[data-path="/v1/admin/jobs"]'))
        form.locator(".opblock-summary-control").click()
        button(form, "Try it out").click()
        (tmp_path / "a.zip").write_bytes(zipped(batch(tmp_path / "photos", BALLS[:1])))
        form.locator("input[type=file]").first.set_input_files(tmp_path / "a.zip")
        with page.expect_response("**/v1/admin/jobs?*") as answer:
            button(form, "Execute").click()
        job = answer.value.json()
    assert server.admin.delete(f"/v1/admin/jobs/{job['id']}").is_success
    assert LearnOptions(**job["options"]) == LearnOptions()
