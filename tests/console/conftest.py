"""Chromium, on the console of a real server."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import copy_registry
from tests.support import need
from tests.support.processes import TOKEN, Server

KEY = "test-key"

expect.set_options(timeout=120_000)  # Only to keep a broken test from hanging.


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def server(browser, starter_template, tmp_path_factory):
    """With keys on, which is the harder case."""
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("console") / "registry")
    with Server(registry, "--api-key", KEY) as running:
        yield running


@pytest.fixture
def stranger(browser, server):
    """A page with no token. It must break no policy, throw nothing, and ask no other host."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
    context.set_default_timeout(120_000)
    page, faults = context.new_page(), []
    own = (server.url, f"blob:{server.url}")
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def page(stranger, server):
    """The console, signed in."""
    stranger.add_init_script(f"sessionStorage.setItem('everseg-token', {TOKEN!r})")
    stranger.goto(server.url)
    expect(stranger.get_by_role("banner")).to_contain_text("classes")
    return stranger
