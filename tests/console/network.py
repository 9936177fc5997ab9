"""What can go wrong between a page and its server."""

import re
from contextlib import suppress

from playwright.sync_api import Error

from tests.support import eventually

ANYTHING = re.compile(r"/v1/|/healthz")
PROMPTS = re.compile(r"/prompt\?")
UPLOADS = re.compile(r"/v1/admin/examples\?.*file=")
SAVES = re.compile(r"/v1/admin/examples/\w+\?.*if_version=")


class Network:
    """At most one fault at a time, until `mend`."""

    def __init__(self, page):
        self._page, self._fault, self._held = page, None, []
        page.route(ANYTHING, self._handle)

    def cut(self):
        self._fault = (ANYTHING, lambda route: route.abort())

    def hold(self, pattern, after=0):
        """The requests wait, but for the first few."""
        passing = iter(range(after))

        def handle(route):
            if next(passing, None) is None:
                self._held.append(route)
            else:
                route.continue_()

        self._fault = (pattern, handle)

    def lose_replies(self, pattern):
        self._fault = (pattern, lambda route: (route.fetch(), route.abort()))

    def wait_until_held(self):
        eventually(lambda: self._page.evaluate("true") and self._held)

    def mend(self):
        self._fault, held, self._held = None, self._held, []
        for route in held:
            with suppress(Error):  # Its page has been reloaded.
                route.continue_()
        catch_up(self._page)

    def _handle(self, route):
        with suppress(Error):
            if self._fault and self._fault[0].search(route.request.url):
                self._fault[1](route)
            else:
                route.continue_()


def catch_up(page):
    """As when the browser comes back online: the page asks at once, and not at its next poll."""
    page.evaluate("dispatchEvent(new Event('online'))")
