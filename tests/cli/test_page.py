"""The HTML report, as a reader sees it in Chromium."""

import re

import pytest

from browser import (
    FORWARD,
    MARKUP,
    MS,
    STEP,
    box,
    boxes,
    cells,
    extent,
    frame,
    names,
    overflow,
    press,
    scope,
    texts,
    training_scopes,
    window_width,
)
from browser import page as page
from browser import show as show
from recscope._analysis.slow_scopes import Part


def slow_call(*times, name="step", args=None, where="rank 1"):
    """`times` are (this call, typical) in ms, for the scopes in order."""
    parts = [
        {"scope": index, **Part(index, 1, ms * MS, typical * MS)._asdict()}
        for index, (ms, typical) in enumerate(times)
    ]
    return {
        "scope": STEP,
        "name": name,
        "args": args,
        "where": where,
        "at_ns": 2100 * MS,
        "duration_ns": parts[0]["total_ns"],
        "typical_ns": parts[0]["typical_ns"],
        "parts": parts,
    }


def test_heading_and_table_show_the_data(page, show):
    show(training_scopes(), facts=["2 ranks", "12.3 s"], notes=["events overwritten: 1,234"])
    assert page.title() == "runs/a - recscope"
    assert texts(page, "#facts li, #notes li") == ["2 ranks", "12.3 s", "events overwritten: 1,234"]
    assert cells(page, "#columns") == [
        ["Scope", "Calls", "Total", "Self", "p50", "p99", "Max", "Backward"]
    ]
    assert [[*row[:4], row[7], row[4]] for row in cells(page, "#rows > div")] == [
        ["step", "100", "1.00 s", "100.0 ms", "480.0 ms", "-"],
        ["forward", "100", "400.0 ms", "830.0 us", "480.0 ms", "-"],
        ["attention", "100", "100.0 ms", "100.0 ms", "300.0 ms", "-"],
        ["mlp", "100", "250.0 ms", "250.0 ms", "180.0 ms", "-"],
        ["backward", "100", "500.0 ms", "500.0 ms", "-", "-"],
        ["(unattributed)", "0", "-", "-", "20.0 ms", "-"],
    ]
    assert page.is_hidden("#clock")
    assert page.is_hidden("#slowest")


def test_forward_and_backward_share_a_scale_and_zoom_together(page, show):
    show(training_scopes())
    assert extent(page, "forward", "mlp") == (0.1, 0.25)
    assert extent(page, "backward", "mlp") == (0.3, 0.18)

    frame(page, "forward", "attention").click()
    assert extent(page, "forward", "attention") == (0, 1 / 3)
    assert extent(page, "backward", "attention") == (0, 1)
    assert frame(page, "forward", "mlp").count() == 0
    assert texts(page, "#selected-row .name") == ["attention"]
    assert page.text_content("#selected") == "attention"

    press(page, "Reset zoom")
    assert extent(page, "forward", "mlp") == (0.1, 0.25)


def test_a_zoom_keeps_the_height_of_the_graph_and_outlasts_a_change_of_clock(page, show):
    show([scope("a", None, MS, gpu_ns=MS), scope("b", None, MS, gpu_ns=MS), scope("c", 1, MS)])
    height = box(page, "#forward")["height"]
    frame(page, "forward", "a").click()
    assert box(page, "#forward")["height"] == height
    page.click("#clock >> text=GPU")
    assert extent(page, "forward", "a") == (0, 1)


def test_children_may_exceed_their_parent(page, show):
    show([scope("open", count=0), scope("a", 0, 3 * MS), scope("b", 0, MS), scope("c", 2, 5 * MS)])
    assert extent(page, "forward", "open") == (0, 1)
    assert extent(page, "forward", "b") == (3 / 8, 5 / 8)
    assert frame(page, "forward", "open").locator("span").all_text_contents() == ["open", "-"]
    frame(page, "forward", "b").hover()
    assert "forward 1.00 ms, 13% of all (drawn as wide as its children)" in texts(
        page, "#tooltip div"
    )
    assert page.text_content("#backward-hint") == "none was recorded"


def test_gpu_time_and_kernels(page, show):
    kernels = [{"name": "gemm<float>", "count": 1200, "total_ns": 2 * MS, "is_backward": True}]
    show(
        [
            scope("a", None, 3 * MS, gpu_ns=MS, gpu_backward_ns=2 * MS, kernels=kernels),
            scope("b", None, MS, gpu_ns=3 * MS),
        ]
    )
    assert cells(page, "#columns")[0][8:10] == ["GPU", "GPU bwd"]
    assert cells(page, "#rows > div")[1][8:10] == ["3.00 ms", "-"]
    assert cells(page, "#kernels tbody tr") == [["gemm<float>", "backward", "1,200", "2.00 ms"]]
    assert extent(page, "forward", "b") == (0.75, 0.25)
    page.click("#clock >> text=GPU")
    assert extent(page, "forward", "b") == (0.25, 0.75)
    assert extent(page, "backward", "a") == (0, 0.5)


def test_table_gives_each_figure_as_a_share_of_its_own_whole(page, show):
    scopes = [
        scope("a", None, 500 * MS, self_ns=MS, backward_ns=50 * MS, gpu_ns=30 * MS),
        scope("b", None, count=0, gpu_backward_ns=10 * MS),
    ]
    show(scopes, whole_ns={"total_ns": 2000 * MS, "gpu_ns": 40 * MS})
    assert texts(page, "#rows .percent") == [
        *["25%", "<0.1%", "2.5%", "75%", ""],
        *["", "", "", "", "25%"],
    ]
    page.get_by_role("button", name="Total").hover()
    assert "100% is 2.00 s" in texts(page, "#tooltip div")


def test_percentages_go_under_their_figures_where_they_do_not_fit_beside(page, show):
    scopes = [scope(f"s{i}", None, 999 * MS, gpu_ns=999 * MS) for i in range(100)]
    show(scopes, whole_ns={"total_ns": 10**7 * MS, "gpu_ns": 999 * MS})
    assert page.locator("#table.stacked").count() == 0
    assert overflow(page, "#table") == 0
    with window_width(page, 900):
        page.wait_for_selector("#table.stacked")
        assert overflow(page, "#table") == 0
        page.press("#table", "End")
        table, row = (box(page, each) for each in ["#table", "#selected-row"])
        assert row["y"] + row["height"] == pytest.approx(table["y"] + table["height"], abs=1)
        assert texts(page, "#selected-row .percent") == ["<0.1%", "<0.1%", "", "100%"]


def test_a_modules_class_has_room_in_the_table_and_in_the_details(page, show):
    scopes = [
        scope("a", None, 2 * MS, module_class="TransformerEncoderLayer"),
        scope("b", None, MS, module_class="Embedding"),
    ]
    with window_width(page, 1300):
        show(scopes, whole_ns={"total_ns": 3 * MS, "gpu_ns": 0})
        assert overflow(page, "#rows .name:text-is('Embedding')") == 0
        assert overflow(page, "#figures dd:text-is('TransformerEncoderLayer')") == 0
        assert overflow(page, "#table") == 0


def test_table_sorts_siblings_with_the_unmeasured_last(page, show):
    show(training_scopes())
    press(page, "Total")
    assert names(page) == ["step", "backward", "forward", "mlp", "attention", "(unattributed)"]
    press(page, "Total")
    assert names(page) == ["step", "forward", "attention", "mlp", "backward", "(unattributed)"]
    press(page, "Flat")
    press(page, "Self")
    assert names(page) == ["backward", "mlp", "step", "attention", "forward", "(unattributed)"]


def test_table_collapses_and_filters(page, show):
    show(training_scopes())
    page.locator("#rows .twisty").nth(FORWARD).click()
    assert names(page) == ["step", "forward", "backward", "(unattributed)"]
    page.fill("#filter", "MLP")
    assert names(page) == ["step", "forward", "mlp"]
    assert page.text_content("#row-count") == "1 of 6 scopes"
    page.fill("#filter", "(")
    assert names(page) == ["(unattributed)"]


def test_keyboard(page, show):
    show(training_scopes())
    for key in ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"]:
        page.press("#graphs", key)
    assert extent(page, "forward", "mlp") == (0, 1)
    page.press("#graphs", "Escape")
    assert extent(page, "forward", "mlp") == (0.1, 0.25)
    for key in ["ArrowLeft", "ArrowLeft", "ArrowDown"]:
        page.press("#table", key)
    assert "mlp" not in names(page)
    assert page.text_content("#selected") == "backward"


def test_distribution_is_logarithmic_and_shows_a_lone_outlier(page, show):
    histogram = [[MS, 1_030_000, 10**6], [10 * MS, 10_300_000, 500_000], [100 * MS, 103 * MS, 1]]
    figures = {"p50_ns": MS, "p90_ns": 10 * MS, "p99_ns": 10 * MS, "max_ns": 100 * MS}
    show([scope("first", None, 2), scope("second", None, 1, histogram=histogram, **figures)])
    assert page.locator("#distribution svg").count() == 0
    page.click("#rows >> text=second")
    assert sorted(texts(page, "text.marker")) == [
        "max 100.0 ms",
        "p50 1.00 ms",
        "p90 10.0 ms",
        "p99 10.0 ms",
    ]
    fast, middle, slow = boxes(page, ".bar")
    assert middle["x"] - fast["x"] == pytest.approx(slow["x"] - middle["x"], abs=0.1)
    assert middle["height"] == pytest.approx(fast["height"] / 2)
    assert min(slow["width"], slow["height"]) > 2.9
    page.locator(".bar").last.hover()
    assert texts(page, "#tooltip div") == ["1 call (<0.1%)", "100.0 ms to 103.0 ms"]


def test_slowest_calls_name_the_part_to_blame(page, show):
    steps = [
        slow_call((100, 10), (85, 4), (1, 1), (83, 2), (14, 5)),
        slow_call((50, 10), (44, 4), (1, 1), (2, 2), (5, 5)),
        slow_call((20, 10), (10, 4), (4, 1), (5, 2), (9, 5)),
        slow_call((10, 10), (4, 4)),
    ]
    show(training_scopes(), slowest={"is_kept": True, "calls": steps})
    assert page.is_hidden("#recent-only")
    assert cells(page, "#calls button")[0][1:4] == ["rank 1, at 2.10 s", "", "100.0 ms"]
    assert page.text_content("#verdict") == (
        "This call took 100.0 ms, 90.0 ms more than the typical 10.0 ms. "
        "90% of that is in forward \u203a mlp."
    )
    assert cells(page, "#slow-call .culprit") == [["mlp", "83.0 ms"]]
    assert extent(page, "slow-call", "step") == (0, 1)
    assert extent(page, "typical-call", "step") == (0, 0.1)
    assert [row[3:] for row in cells(page, "#parts tbody tr")] == [
        ["83.0 ms", "2.00 ms", "+81.0 ms"],
        ["14.0 ms", "5.00 ms", "+9.00 ms"],
    ]
    page.click("#parts button")
    assert page.text_content("#selected") == "mlp"

    endings = [
        "All of that is in forward, outside its children.",
        "several parts. The largest share, 40%, is in backward.",
        "no longer than the typical 10.0 ms.",
    ]
    for index, ending in enumerate(endings, 1):
        page.locator("#calls button").nth(index).click()
        assert page.text_content("#verdict").endswith(ending)


def test_calls_from_recent_events_say_so(page, show):
    show(training_scopes(), slowest={"is_kept": False, "calls": [slow_call((20, 10))]})
    assert "--keep-slowest NAME" in page.inner_text("#slowest")
    assert page.is_hidden("#whole-run")


def test_names_are_only_ever_text(page, show):
    spelled = {
        MARKUP: MARKUP,
        "__proto__": "__proto__",
        "a\u2028\u202eb\0\n\x1b\ud800\U000e0041": r"a\u2028\u202eb\x00\n\x1b\ud800\U000e0041",
        "\u6ce8\u610f \U0001f525": "\u6ce8\u610f \U0001f525",
        "": '""',
    }
    kernels = [{"name": MARKUP, "count": 1, "total_ns": 1, "is_backward": False}]
    step = slow_call((20, 10), name=MARKUP, args=MARKUP, where=MARKUP)
    show(
        [scope(name, None, MS, kernels=kernels) for name in spelled],
        title=MARKUP,
        facts=[MARKUP],
        notes=[MARKUP],
        slowest={"is_kept": True, "calls": [step]},
    )
    assert names(page) == list(spelled.values())
    assert [row[0] for row in cells(page, "#forward .frame")[1:]] == list(spelled.values())
    page.hover("#forward .selected")
    places = "#title, li, #selected, #kernels bdi, #verdict strong, #tooltip :first-child"
    assert texts(page, places) == [MARKUP] * 7
    assert page.locator("#injected").count() == 0


def test_policy_allows_no_other_source(page, show):
    show(training_scopes())
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert re.match(r"default-src 'none'; script-src 'nonce-[\w+/]{43}='; ", policy)
    assert "unsafe" not in policy


def test_a_huge_tree_draws_only_what_is_in_view(page, show):
    chain = [scope(f"deep {i}", i - 1 if i else None, 20_000 * MS) for i in range(10_000)]
    show(chain + [scope(f"wide {i}", None, MS) for i in range(20_000)])
    assert texts(page, "#forward .rest") == ["20,000 narrow scopes", "deeper scopes"]
    page.press("#table", "End")
    assert texts(page, "#selected, #forward .selected :first-child") == ["wide 19999"] * 2
    assert page.evaluate("document.querySelectorAll('*').length") < 2000

    page.fill("#filter", "deep 9999")
    page.press("#table", "End")
    assert texts(page, "#selected-row .name, #selected-row .hint") == ["deep 9999", "level 10,000"]
    assert cells(page, "#forward .selected") == [["deep 9999", "20.0 s"]]


def test_a_narrow_window_needs_no_sideways_scrolling(page, show):
    with window_width(page, 900):
        show(
            [scope("x" * 512, None, MS, gpu_ns=MS)],
            whole_ns={"total_ns": MS, "gpu_ns": MS},
            slowest={"is_kept": True, "calls": [slow_call((20, 10), name="x" * 512)]},
        )
        assert [overflow(page, each) for each in ["html", "#table", "#calls"]] == [0, 0, 0]


def test_an_empty_recording_says_so(page, show):
    show([])
    assert "This recording holds no scopes" in page.inner_text("body")
    assert texts(page, "nav a:visible") == ["Findings", "Stages and lines"]
    assert page.locator("aside:visible").count() == 0
