"""A page in the system's headless Chromium, and reports to show in it."""

import contextlib
import functools
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import recscope
from played import Job
from recscope._reading.columns import COLUMNS
from recscope._reading.rows import Finding, Layer, Operator
from recscope._reading.snapshot import Kernel, read_quietly
from recscope._views.documents import for_page
from recscope._views.page import render

if TYPE_CHECKING:
    from playwright.sync_api import Page

MS = 10**6
STEP, FORWARD, ATTENTION, MLP, BACKWARD = range(5)

MARKUP = "</script><!--<script><b id='injected'>&amp;</b>$data"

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


def report_in(directory):
    snapshot = read_quietly(directory)
    return for_page(snapshot, snapshot.select(), [], "runs/a", [])


def _keys(data, at=()):
    """Yield each object's place and its keys, but for those whose keys are phases."""
    if isinstance(data, dict) and at[-1:] not in [
        ("ns",),
        ("phases",),
        ("shares",),
        ("throughput",),
    ]:
        yield at, data.keys()
        for key, value in data.items():
            yield from _keys(value, (*at, key))
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _keys(value, at)


@functools.cache
def _real_keys():
    import torch

    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory, memory=True, step="step"):
            for _ in range(20):
                with recscope.record_function("step"):
                    kept = torch.ones(1 << 20)
                    time.sleep(0.02)
        del kept
        keys = dict(_keys(report_in(directory)))
    # That job has no GPU and no model, so it has none of these rows.
    rows = {
        ("scopes", "kernels"): Kernel,
        ("layers",): Layer,
        ("operators",): Operator,
        ("opportunities",): Finding,
    }
    return keys | {at: set(row._fields) for at, row in rows.items()}


@pytest.fixture(scope="module")
def page():
    with chromium_page() as page:
        page.set_default_timeout(15_000)
        yield page


@pytest.fixture
def show(page, tmp_path):
    """Open the report that recscope writes for a played job. The test fails if that logs anything,
    throws, or loads anything else. For what no job plays, such as a name with markup, parts of the
    report can be replaced, with data that has just the keys of a real job's."""
    file = tmp_path / "report.html"
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(str(error)),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url == file.as_uri() or problems.append(request.url),
    }

    def show(scopes=None, job=None, **fields):
        with tempfile.TemporaryDirectory() as directory:
            report = report_in((job or Job()).record(directory))
        if scopes is not None:
            fields["scopes"] = scopes
            fields["columns"] = [
                column._asdict()
                for column in COLUMNS
                if column.shown != "if measured" or any(each[column.name] for each in scopes)
            ]
        for at, keys in _keys(report | fields) if fields else ():
            assert keys == _real_keys()[at], at
        file.write_text(render(report | fields), encoding="utf-8")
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
