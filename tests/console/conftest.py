"""Chromium, on the console of a real server."""

import re

import pytest
from playwright.sync_api import expect

import everseg
from tests.conftest import copy_registry
from tests.console.actions import served
from tests.support import eventually
from tests.support.browser import chromium
from tests.support.processes import TOKEN, Server
from tests.support.shapes import BALLS, batch

KEY = "test-key"

expect.set_options(timeout=240_000)  # Only to keep a broken test from hanging.


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def server(browser, starter_template, tmp_path_factory):
    """With keys on, which is the harder case."""
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("console") / "registry")
    with Server(registry, "--api-key", KEY) as running:
        yield running


@pytest.fixture(scope="package")
def taught(server, tmp_path_factory):
    """The name of a class on that server that was learned from kept examples: 0.png, 2.png ..."""
    photos = batch(tmp_path_factory.mktemp("taught") / "photos", BALLS[:4], name="orb")
    everseg.learn(photos, registry=server.registry, layer="orbs", add=True, quick=True)
    eventually(lambda: served(server, "orb"))
    return "orb"


@pytest.fixture
def tab(browser, server):
    """Opens pages. They must break no policy, throw nothing, and ask no other host."""
    contexts, faults = [], []

    def opened(url=server.url, *, token=TOKEN, **device):
        device = {"viewport": {"width": 1280, "height": 800}} | device
        contexts.append(context := browser.new_context(reduced_motion="reduce", **device))
        context.set_default_timeout(60_000)
        page, own = context.new_page(), (url, f"blob:{url}", "data:")
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.on("dialog", lambda dialog: dialog.accept())
        if token:
            page.add_init_script(f"sessionStorage.setItem('everseg-token', {token!r})")
            page.goto(url)
            expect(page.get_by_role("banner")).to_contain_text(re.compile(r"Release \d"))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def stranger(tab):
    """With no token, and not yet on the console."""
    return tab(token=None)


@pytest.fixture
def page(tab):
    return tab()
