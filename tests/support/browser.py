import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import need


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
