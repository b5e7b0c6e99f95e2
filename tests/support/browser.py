"""Headless Chromium. Import `page` into a conftest.py, and use it with a transactional database."""

import contextlib
import os
import shutil
from unittest import mock

import pytest
from django.db import connections
from playwright.sync_api import sync_playwright

# The browser talks to the test's own servers and to nothing else.
_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        raise RuntimeError("Chromium is not on PATH.")
    # Playwright leaves an event loop running in this thread, which Django's ORM takes for async code.
    with mock.patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="1"), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_ARGUMENTS)
        try:
            yield browser
        finally:
            connections.close_all()  # Under that loop, Django opens connections of their own.
            browser.close()


@pytest.fixture
def page():
    """A page in a browser of its own; `asyncio.run` cannot be used meanwhile. An uncaught error in the
    page's scripts fails the test, unless the test takes it out of `page.errors`."""
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(30_000)
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(error.message))
        yield page
    assert page.errors == []
