"""A page in the system's headless Chromium."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Page

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@contextlib.contextmanager
def chromium_page() -> Iterator["Page"]:
    """Give a Playwright page, or skip the test if there is no browser or no Playwright."""
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    executable = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if executable is None:
        pytest.skip(f"none of {', '.join(_BROWSERS)} is on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=executable)
        with contextlib.closing(launched) as browser:
            yield browser.new_page(viewport={"width": 1500, "height": 1000})
