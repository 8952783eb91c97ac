"""The HTML report's flame graph of stack samples."""

import pytest

from browser import MARKUP, MS, box, cells, extent, finding, frame, overflow, texts, window_width
from browser import page as page
from browser import show as show
from played import Job, Work
from recscope._reading.phases import Phase

MAIN = "rank 0"


@pytest.fixture(autouse=True)
def as_rank_0(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")


def row(parent, function, location, **ms):
    return {
        "parent": parent,
        "function": function,
        "location": location,
        "is_library": location.startswith("/lib/"),
        "ns": {phase: time * MS for phase, time in ms.items()},
    }


def sampled():
    """A job with one worker, whose steps are never ended."""
    main = (("/me/train.py", "main", 9),)
    waiting = (*main, ("/lib/loader.py", "__next__", 7), ("/lib/queue.py", "wait", 3))
    call, layer = (*main, ("/lib/module.py", "__call__", 1)), ("/me/model.py", "layer", 5)
    plain, hooked = ("/lib/module.py", "plain", 2), ("/lib/module.py", "hooked", 3)
    job = Job()
    job.run(
        [
            Work(Phase.OTHER, 100, main),
            Work(Phase.DATA, 200, waiting),
            Work(Phase.CHECKPOINT, 100, waiting),
            Work(Phase.FORWARD, 400, (*call, plain, layer)),
            Work(Phase.FORWARD, 50, (*call, hooked)),
            Work(Phase.FORWARD, 150, (*call, hooked, layer)),
        ]
    )
    job.stop()
    job.add_worker()
    job.spend(Work(Phase.OTHER, 900, (("/lib/worker.py", "loop", 1), ("/me/data.py", "get", 88))))
    job.stop()
    return job


def drawn(page, kind=".frame"):
    return texts(page, f"#stacks {kind} > :first-child")


def test_library_frames_fold_and_the_lines_under_them_join(page, show):
    show(job=sampled())
    assert "Samples" in texts(page, "nav a:visible")
    assert page.is_checked("#fold")
    assert cells(page, "#stacks .frame") == [
        [MAIN, "100%"],
        ["main", "train.py:9", "100%"],
        ["__call__ \u2026", "module.py:1", "60%"],
        ["__next__ \u2026", "loader.py:7", "30%"],
        ["layer", "model.py:5", "55%"],
    ]
    assert drawn(page, ".own") == ["main", "layer"]
    assert extent(page, "stacks", "__next__ \u2026") == (0.6, 0.3)
    frame(page, "stacks", "__next__ \u2026").hover()
    assert texts(page, "#tooltip div") == [
        "__next__",
        "/lib/loader.py:7",
        "total 300.0 ms (30%)",
        "2 library frames folded",
        "300.0 ms (30%) in wait (queue.py:3)",
    ]

    page.uncheck("#fold")
    assert drawn(page, ".own") == ["main", "layer", "layer"]
    assert extent(page, "stacks", "hooked") == (0.4, 0.2)


def test_a_phase_and_a_process_can_be_chosen(page, show):
    show(job=sampled())
    page.select_option("#phase", label="data (20%)")
    assert drawn(page) == [MAIN, "main", "__next__ \u2026"]
    assert page.text_content("#sampled") == f"{MAIN} \u00b7 200.0 ms sampled"

    page.select_option("#process", index=1)
    assert drawn(page) == [f"worker 1 of {MAIN}", "loop", "get"]
    assert texts(page, "#phase option") == ["all phases", "other (100%)"]

    page.select_option("#process", index=0)
    page.select_option("#phase", label="forward (60%)")
    page.select_option("#process", index=1)
    assert page.input_value("#phase") == "all phases"
    assert "get" in drawn(page)


def test_a_zoom_outlasts_unfolding_but_not_a_phase_without_it(page, show):
    show(job=sampled())
    height = box(page, "#stack-view")["height"]
    frame(page, "stacks", "__next__ \u2026").click()
    assert box(page, "#stack-view")["height"] == height
    page.uncheck("#fold")
    assert extent(page, "stacks", "wait") == (0, 1)
    page.click("#reset-samples")
    assert extent(page, "stacks", "wait") == (0.6, 0.3)

    frame(page, "stacks", "wait").click()
    page.select_option("#phase", label="forward (60%)")
    assert extent(page, "stacks", "hooked") == (2 / 3, 1 / 3)


def test_the_keyboard_walks_the_frames(page, show):
    show(job=sampled())
    for key in ["ArrowLeft", "ArrowUp", "ArrowDown", "ArrowDown", "ArrowDown", "Enter"]:
        page.press("#stack-view", key)
    assert extent(page, "stacks", "layer") == (0, 1)
    assert page.text_content("#sampled").split(" \u00b7 ") == [
        "layer",
        "/me/model.py:5",
        "total 550.0 ms (55%)",
        "self 550.0 ms (55%)",
    ]
    page.press("#stack-view", "Escape")
    assert extent(page, "stacks", "layer") == (0, 0.55)


def test_a_finding_leads_to_its_line(page, show):
    locations = ["/me/data.py:88", "/lib/queue.py:3", "/me/unsampled.py:1"]
    show(job=sampled(), findings=[finding(location=each) for each in locations])
    assert texts(page, "#findings button") == locations[:2]
    page.click("#findings >> text=data.py")
    assert page.input_value("#process") == f"worker 1 of {MAIN}"
    assert drawn(page, ".selected") == ["get"]
    assert page.is_checked("#fold")
    page.click("#findings >> text=queue.py")
    assert drawn(page, ".selected") == ["wait"]
    assert not page.is_checked("#fold")


def test_thousands_of_frames_128_deep(page, show):
    chain = [row(i - 1 if i else None, f"f{i}", f"/me/a.py:{i}", other=50) for i in range(128)]
    wide = [row(0, f"g{i}", f"/me/b.py:{i}", other=1) for i in range(5000)]
    findings = [finding(location="/me/a.py:100"), finding(location="/me/b.py:4999")]
    show(samples=[{"title": "main", "frames": chain + wide}], findings=findings)
    assert page.locator("#stacks .own").count() == 128
    assert texts(page, "#stacks .rest") == ["5,000 narrow frames"]
    page.click("#findings >> text=a.py")
    view, selected = (box(page, each) for each in ["#stack-view", "#stacks .selected"])
    assert 0 <= selected["y"] - view["y"] <= view["height"] - selected["height"] < 500
    page.click("#findings >> text=b.py")
    assert drawn(page, ".selected") == ["g4999"]


def test_a_process_with_no_samples_says_so(page, show):
    timeless = row(None, "main", "/me/train.py:9")
    show(samples=[{"title": "a", "frames": []}, {"title": "b", "frames": [timeless]}])
    assert page.is_visible("#no-samples")
    page.select_option("#process", label="b")
    page.press("#stack-view", "Enter")
    assert page.is_visible("#no-samples")


def test_names_of_frames_are_only_ever_text(page, show):
    spelled = {MARKUP: MARKUP, "__proto__": "__proto__", "a\u202e\0": r"a\u202e\x00", "": '""'}
    frames = [row(None, name, MARKUP, **{MARKUP: 1}) for name in spelled]
    show(samples=[{"title": MARKUP, "frames": frames}])
    assert drawn(page) == [MARKUP, *spelled.values()]
    assert texts(page, "option") == [MARKUP, "all phases", f"{MARKUP} (100%)"]
    page.locator("#stacks .own").first.hover()
    assert texts(page, "#tooltip div")[:2] == [MARKUP] * 2
    assert page.locator("#injected").count() == 0


def test_long_names_fit_a_narrow_window(page, show):
    word = "x" * 512
    with window_width(page, 400):
        show(samples=[{"title": word, "frames": [row(None, word, word, other=1)]}])
        page.click("#stacks .own")
        assert overflow(page, "html") == 0
