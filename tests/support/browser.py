"""A page in the system's headless Chromium, and made-up reports to show in it."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from recscope._reading.columns import COLUMNS
from recscope._views.page import render

if TYPE_CHECKING:
    from playwright.sync_api import Page

MS = 10**6
STEP, FORWARD, ATTENTION, MLP, BACKWARD = range(5)

MARKUP = "</script><!--<script><b id='injected'>&amp;</b>$data"

_BARE_REPORT = {
    "title": "runs/a",
    "facts": [],
    "notes": [],
    "findings": [],
    "verdict": None,
    "history": None,
    "ranks": None,
    "samples": [],
    "whole_ns": {"total_ns": 0, "gpu_ns": 0},
    "slowest": None,
}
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


def scope(name, parent=None, total=0, **fields):
    unmeasured = ["min", "max", "p50", "p90", "p99", "backward", "rerun", "gpu", "gpu_backward"]
    return {
        "parent": parent,
        "name": name,
        "count": 100,
        "total_ns": total,
        "self_ns": total,
        **dict.fromkeys(["allocated_bytes", "live_bytes", "peak_bytes", "module_class"]),
        "kernels": [],
        "histogram": [],
        **{f"{field}_ns": None for field in unmeasured},
        **fields,
    }


def training_scopes():
    return [
        scope("step", None, 1000 * MS, self_ns=100 * MS, backward_ns=480 * MS),
        scope("forward", STEP, 400 * MS, self_ns=830_000, backward_ns=480 * MS),
        scope("attention", FORWARD, 100 * MS, backward_ns=300 * MS),
        scope("mlp", FORWARD, 250 * MS, backward_ns=180 * MS),
        scope("backward", STEP, 500 * MS),
        scope("(unattributed)", count=0, backward_ns=20 * MS),
    ]


def finding(text="Something is slow.", **fields):
    absent = dict.fromkeys(["cost_ns", "phase", "path", "location", "rank", "step"])
    return {"kind": "hot_spot", "text": text, "advice": "Try this.", **absent, **fields}


@pytest.fixture(scope="module")
def page():
    with chromium_page() as page:
        page.set_default_timeout(15_000)
        yield page


@pytest.fixture
def show(page, tmp_path):
    """Open a report. The test fails if that logs anything, throws, or loads anything else."""
    file = tmp_path / "report.html"
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(str(error)),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url == file.as_uri() or problems.append(request.url),
    }

    def show(scopes=(), **fields):
        data = {**_BARE_REPORT, **fields}
        data["columns"] = [
            column._asdict()
            for column in COLUMNS
            if column.shown != "if measured" or any(each[column.name] for each in scopes)
        ]
        file.write_text(render({**data, "scopes": scopes}), encoding="utf-8")
        page.goto(file.as_uri())
        settle(page)

    for event, listener in listeners.items():
        page.on(event, listener)
    yield show
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert problems == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def cells(page, rows):
    return page.locator(rows).evaluate_all(
        "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    )


def names(page):
    return texts(page, "#rows .name")


def frame(page, graph, name):
    return page.locator(f"#{graph} .frame", has=page.get_by_text(name, exact=True))


def settle(page):
    """Wait until the page has redrawn whatever was resized or revealed.

    It sees the new width in one frame and redraws in the next, which replaces the elements.
    """
    page.evaluate(
        "async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }"
    )


def boxes(page, selector):
    """The rectangle of each element that a selector or a locator matches."""
    settle(page)
    return (
        page.locator(":root")
        .locator(selector)
        .evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    )


def box(page, selector):
    (only,) = boxes(page, selector)
    return only


def extent(page, graph, name):
    """A frame's left edge and width, as fractions of its graph's width."""
    whole, part = box(page, f"#{graph}"), box(page, frame(page, graph, name))
    fractions = ((part["x"] - whole["x"]) / whole["width"], part["width"] / whole["width"])
    return pytest.approx(fractions, abs=0.003)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def overflow(page, selector):
    """How many pixels an element could scroll sideways."""
    settle(page)
    return page.locator(selector).evaluate("e => e.scrollWidth - e.clientWidth")


@contextlib.contextmanager
def window_width(page, width):
    before = page.viewport_size
    page.set_viewport_size({**before, "width": width})
    settle(page)
    try:
        yield
    finally:
        page.set_viewport_size(before)
