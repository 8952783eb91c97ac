"""The HTML report's chart of step time."""

import pytest

from browser import MARKUP, MS, boxes, finding, overflow, press, texts, window_width
from browser import page as page
from browser import show as show

PHASES = ["data", "forward", "backward", "checkpoint", "compile", "other"]
GIB = 2**30


def window(steps=1, slowest=None, rss=None, **means):
    """Times are in ms, and each phase has its mean over the steps."""
    means = means or {"data": 30, "forward": 70}
    mean = sum(means.values())
    return {
        "steps": steps,
        "duration_ns": steps * mean * MS,
        "max_step_ns": (slowest or mean) * MS,
        "phases": {phase: steps * means.get(phase, 0) * MS for phase in PHASES},
        "rss_bytes": rss,
    }


def history(*windows, first_step=0):
    placed, at_ns = [], 0
    for each in windows:
        placed.append({**each, "first_step": first_step, "at_ns": at_ns})
        first_step += each["steps"]
        at_ns += each["duration_ns"]
    return {"title": "rank 0, host time", "phases": PHASES, "windows": placed}


def heights(page, selector):
    return [box["height"] for box in boxes(page, selector)]


def middle(box):
    return box["x"] + box["width"] / 2


def test_a_window_is_its_mean_step_stacked_by_phase(page, show):
    show(history=history(window(100), window(300, slowest=180, data=30, forward=70, other=50)))
    assert page.text_content("#history-title") == "rank 0, host time"
    assert texts(page, "#legend li") == [
        " data 22%",
        " forward 51%",
        " other 27%",
        " slowest step",
    ]
    data, forward, _, _, other = stacked = boxes(page, ".window [data-phase]")
    per_ms = data["height"] / 30
    assert [box["height"] / per_ms for box in stacked] == pytest.approx([30, 70, 30, 70, 50], 0.01)
    assert forward["bottom"] == pytest.approx(data["top"], abs=0.01)
    assert heights(page, ".window .peak")[1] / per_ms == pytest.approx(180, 0.01)
    assert other["width"] / data["width"] == pytest.approx(3, 0.02)
    assert page.is_hidden("#clipped")
    assert page.is_hidden("#height")
    assert "Resident memory" not in texts(page, "#chart text")


def test_steps_without_scopes_still_show(page, show):
    show(history=history(window()))
    assert page.is_visible("#chart svg")
    assert page.is_visible("#empty")
    assert texts(page, "nav a:visible") == ["Step time"]


def test_a_tooltip_and_the_keyboard_describe_a_window(page, show):
    show(history=history(window(), window(2000, slowest=120, rss=3 * GIB // 2)))
    lines = [
        "Steps 1 to 2,000, at 100.0 ms",
        "mean 100.0 ms, slowest 120.0 ms",
        "data 30.0 ms (30%)",
        "forward 70.0 ms (70%)",
        "resident memory 1.5 GiB",
    ]
    page.locator(".window").last.hover()
    assert texts(page, "#tooltip div") == lines
    page.press("#chart", "End")
    assert page.text_content("#window").split(" \u00b7 ") == lines
    for _ in range(2):
        page.press("#chart", "ArrowLeft")
    assert page.text_content("#window").startswith("Step 0, at 0 ns \u00b7 took 100.0 ms")


@pytest.mark.parametrize("usual", [[window()], [window()] * 7, [window(5000)] * 250])
def test_a_huge_first_step_is_cut_off_and_the_rest_stay_readable(page, show, usual):
    show(history=history(window(forward=10_000, compile=90_000), *usual))
    forward, compiling = heights(page, ".window:first-of-type [data-phase]")
    assert compiling / forward == pytest.approx(9, 0.01)
    assert sum(heights(page, ".window:last-of-type [data-phase]")) > 0.8 * (forward + compiling)
    assert boxes(page, ".window .target")[0]["width"] > 2
    assert page.locator(".cut").count() == 1
    assert page.inner_text("#clipped") == (
        "\u25b2 1 bar cut off at 115.0 ms. The slowest step took 100.0 s."
    )

    press(page, "Fit all")
    assert sum(heights(page, ".window:last-of-type [data-phase]")) < 1
    assert page.locator(".cut").count() == 0
    assert page.is_hidden("#clipped")


def test_frequent_stalls_are_cut_off_but_a_lasting_slowdown_is_not(page, show):
    show(history=history(*[window(), window(), window(checkpoint=100_000)] * 10))
    assert page.locator(".cut").count() == 10
    show(history=history(window(1000), window(1000, slowest=100_000)))
    assert page.locator(".cut").count() == 1
    show(history=history(window(800), window(200, forward=500)))
    assert page.locator(".cut").count() == 0


def test_memory_shares_the_axis_and_has_gaps_where_it_was_not_measured(page, show):
    show(history=history(window(rss=GIB), window(), window(rss=4 * GIB)))
    low, high = boxes(page, ".memory")
    assert high["height"] == pytest.approx(4 * low["height"])
    assert high["x"] == boxes(page, ".window .target")[2]["x"]
    assert "4.0 GiB" in texts(page, "#chart text")


def test_the_chart_has_the_trainers_numbers_though_two_trainings_share_them(page, show):
    steps = {**history(*[window(100)] * 10), "numbering": [[0, 7000], [500, 7000]], "onsets": [600]}
    show(history=steps, findings=[finding(step=7100)])
    [mark] = boxes(page, "#marks button")
    assert middle(mark) == pytest.approx(boxes(page, ".window .target")[6]["x"], abs=2)
    assert len(boxes(page, "#chart text:text-is('7,200')")) == 2
    page.locator("#findings button").first.click()
    assert page.text_content("#window").startswith("Steps 7,100 to 7,199")


def test_marks_stand_at_their_steps_and_link_with_the_list(page, show):
    steps = [None, 1600, 1600, 10**6]
    findings = [finding(f"At {step}.", step=step) for step in steps]
    show(history=history(*[window(100)] * 10, first_step=1000), findings=findings)
    assert texts(page, "#marks button") == ["2", "3", "4"]
    second, third, beyond = boxes(page, "#marks button")
    [tick] = boxes(page, "#chart text:text-is('1,600')")
    columns = boxes(page, ".window .target")
    assert [middle(second), middle(tick)] == pytest.approx([columns[6]["x"]] * 2, abs=2)
    assert third["bottom"] <= second["top"]
    assert middle(beyond) == pytest.approx(columns[-1]["right"], abs=2)

    press(page, "Finding 3, from step 1,600")
    assert texts(page, "li:focus .number") == ["3"]
    page.locator("#findings button").first.click()
    assert texts(page, "#marks :focus") == ["2"]
    assert page.text_content("#window").startswith("Steps 1,600 to 1,699")


def test_the_chart_follows_the_window(page, show):
    steps = history(*[window(4000, rss=GIB)] * 260)
    show(history=steps, findings=[finding(step=260 * 4000 - 1)])
    with window_width(page, 400):
        page.wait_for_selector("#chart svg[width^='3']")
        assert overflow(page, "html") == 0


def test_steps_of_no_length_and_no_steps_at_all(page, show):
    show(history=history(window(other=0)))
    assert page.is_visible("#chart svg")
    show(history=history(), findings=[finding(step=3)])
    assert page.is_hidden("#history")
    assert page.locator("#findings button").count() == 0


def test_names_in_the_chart_are_only_ever_text(page, show):
    steps = history({**window(), "phases": {MARKUP: 100 * MS}})
    steps.update(title=MARKUP, phases=[MARKUP, "constructor"])
    show(history=steps, findings=[finding(MARKUP, step=0)])
    page.hover("#marks button")
    assert texts(page, "#history-title, #tooltip :last-child") == [MARKUP] * 2
    assert texts(page, "#legend li") == [f" {MARKUP} 100%"]
    assert page.locator("#injected").count() == 0
