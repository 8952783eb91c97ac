"""The HTML report's chart of step time."""

from unittest import mock

import pytest

from browser import boxes, cells, finding, overflow, press, texts, window_width
from browser import page as page
from browser import show as show
from played import Job, Work
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot
from recscope._reading.steps import Numbering
from training import LOG, MATMUL, SAVE, adding, at, computing, in_order, training

GIB = 2**30


def step(rss=0, **ms):
    ms = ms or {"data": 30, "forward": 70}
    return rss, in_order(computing(Phase[name.upper()], each, MATMUL) for name, each in ms.items())


def job_of(*steps):
    job = Job(has_step_scope=True)
    for rss, pieces in steps:
        job.beat(rss_bytes=rss)
        job.request(pieces)
    job.stop()
    return job


def heights(page, selector):
    return [box["height"] for box in boxes(page, selector)]


def middle(box):
    return box["x"] + box["width"] / 2


def test_a_window_is_its_mean_step_stacked_by_phase(page, show):
    slow = step(data=30, forward=70, other=100)
    show(job=job_of(*[step()] * 8, *[step(), slow] * 200))
    assert page.text_content("#history-title").startswith("pid ")
    assert texts(page, "#legend li") == [
        " data 20%",
        " forward 47%",
        " other 33%",
        " slowest step",
    ]
    data, forward = boxes(page, ".window:first-of-type [data-phase]")
    *_, other = last = boxes(page, ".window:last-of-type [data-phase]")
    per_ms = data["height"] / 30
    heights_in_ms = [box["height"] / per_ms for box in (data, forward, *last)]
    assert heights_in_ms == pytest.approx([30, 70, 30, 70, 50], 0.01)
    assert forward["bottom"] == pytest.approx(data["top"], abs=0.01)
    peak, other = heights(page, ".window:last-of-type :is(.peak, [data-phase=other])")
    assert peak / other == pytest.approx(4, 0.01)
    assert "Resident memory" not in texts(page, "#chart text")


def test_steps_without_scopes_still_show(page, show):
    show(job=job_of(step()))
    assert page.is_visible("#chart svg")
    assert page.is_visible("#empty")
    assert page.is_hidden("#clipped")
    assert page.is_hidden("#height")
    assert "Step time" in texts(page, "nav a:visible")


def test_a_tooltip_and_the_keyboard_describe_a_window(page, show):
    pair = [step(data=30, forward=ms, rss=3 * GIB // 2) for ms in (50, 90)]
    show(job=job_of(*[step()] * 8, *pair * 200))
    lines = [
        "Steps 406 to 407, at 40.6 s",
        "mean 100.0 ms, slowest 120.0 ms",
        "data 30.0 ms (30%)",
        "forward 70.0 ms (70%)",
        "resident memory 1.5 GiB",
    ]
    page.locator(".window").last.hover()
    assert texts(page, "#tooltip div") == lines
    page.press("#chart", "End")
    assert page.text_content("#window").split(" \u00b7 ") == lines
    for key in ("Home", "ArrowRight"):
        page.press("#chart", key)
    assert page.text_content("#window").startswith("Step 1, at 100.0 ms \u00b7 took 100.0 ms")


@pytest.mark.parametrize("usual", [1, 7, 50_000])
def test_a_huge_first_step_is_cut_off_and_the_rest_stay_readable(page, show, usual):
    show(job=job_of(step(forward=10_000, compile=90_000), *[step()] * usual))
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
    show(job=job_of(*[step(), step(), step(checkpoint=100_000)] * 10))
    assert page.locator(".cut").count() == 10
    show(job=job_of(*[step()] * 1500, step(other=100_000), *[step()] * 500))
    assert page.locator(".cut").count() == 1
    show(job=job_of(*[step()] * 800, *[step(forward=500)] * 200))
    assert page.locator(".cut").count() == 0


def test_memory_shares_the_axis_and_has_gaps_where_it_was_not_measured(page, show):
    show(job=job_of(step(rss=GIB), step(), step(rss=4 * GIB)))
    low, high = boxes(page, ".memory")
    assert high["height"] == pytest.approx(4 * low["height"])
    assert high["x"] == boxes(page, ".window .target")[2]["x"]
    assert "4.0 GiB" in texts(page, "#chart text")


def stalling_at_120():
    work = Work(Phase.OTHER, 9000, LOG), Work(Phase.CHECKPOINT, 8000, SAVE)
    job = training(adding(*work, when=lambda i: i == 120))
    job.spend(Work(Phase.OTHER, 7000, at("train.py", 70, "upload")))
    job.stop()
    return job


def test_the_chart_has_the_trainers_numbers_though_two_trainings_share_them(page, show):
    with mock.patch.object(
        Snapshot, "numbering_of", lambda *_: Numbering([(0, 7000), (100, 7000)])
    ):
        show(job=stalling_at_120())
    mark, _ = boxes(page, "#marks button")
    assert middle(mark) == pytest.approx(boxes(page, ".window .target")[120]["x"], abs=4)
    assert len(boxes(page, "#chart text:text-is('7,040')")) == 2
    page.locator("#findings button").first.click()
    assert page.text_content("#window").startswith("Step 7,020")


def test_marks_stand_at_their_steps_and_link_with_the_list(page, show):
    show(job=stalling_at_120())
    assert texts(page, "#finding-list .number") == ["1", "2", "3"]
    assert texts(page, "#marks button") == ["1", "2"]
    first, second = boxes(page, "#marks button")
    [tick] = boxes(page, "#chart text:text-is('120')")
    column = boxes(page, ".window .target")[120]
    assert [middle(first), middle(tick)] == pytest.approx([column["x"]] * 2, abs=4)
    assert second["bottom"] <= first["top"]

    press(page, "Finding 2, from step 120")
    assert texts(page, "li:focus .number") == ["2"]
    page.locator("#findings button").first.click()
    assert texts(page, "#marks :focus") == ["1"]
    assert page.text_content("#window").startswith("Step 120")


def test_an_opportunity_does_not_link_to_the_mark_of_a_finding(page, show):
    show(job=stalling_at_120(), opportunities=[finding(step=3)])
    assert "from step 3" in texts(page, "#opportunity-list .tags > *")
    assert page.locator("#opportunity-list button").count() == 0


def test_the_chart_comes_right_after_the_findings(page, show):
    show(job=stalling_at_120())
    assert (
        texts(page, "nav a:visible")[:2]
        == texts(page, "h2:visible")[:2]
        == ["Findings", "Step time"]
    )


def test_a_line_shows_its_file_and_has_the_directory_in_its_tooltip(page, show):
    location = "/a/long/way/down" * 8 + "/train.py:7"
    show(job=job_of((0, [Work(Phase.OTHER, 100, ((location[:-2], "load", 7),))])))
    assert cells(page, "#lines tbody tr")[0][:2] == ["train.py:7", "load"]
    page.hover("#lines button")
    assert texts(page, "#tooltip div") == [location]


def test_the_stages_and_the_lines_are_shares_of_one_life(page, show):
    show(job=stalling_at_120())
    assert cells(page, "#stages tbody tr") == [
        ["startup", "0 ns", "0.0%"],
        ["steps", "37.0 s", "84%"],
        ["idle", "0 ns", "0.0%"],
        ["shutdown", "7.00 s", "16%"],
    ]
    assert cells(page, "#lines tbody tr")[0] == [
        *["train.py:20", "train", " backward"],
        *["11.6 s", "26%"],
    ]
    assert " backward 26%" in texts(page, "#legend li")
    page.click("#lines >> text=train.py:70")
    assert texts(page, "#stacks .selected > :first-child") == ["upload"]


def test_the_chart_follows_the_window(page, show):
    show(job=job_of(*[step(rss=GIB)] * 20_000, step(other=500_000)))
    with window_width(page, 400):
        page.wait_for_selector("#chart svg[width^='3']")
        assert overflow(page, "html") == 0


def test_steps_of_no_length_and_no_steps_at_all(page, show):
    show(job=job_of(step(other=0)))
    assert page.is_visible("#chart svg")
    show(job=job_of())
    assert page.is_hidden("#history")
