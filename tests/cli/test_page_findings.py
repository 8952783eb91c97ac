"""The findings that lead the HTML report."""

from browser import MARKUP, finding, overflow, press, texts, training_scopes, window_width
from browser import page as page
from browser import show as show


def test_findings_come_first_and_in_order(page, show):
    loader = finding("Data is slow.", kind="input_bound", phase="data", rank=0, step=0)
    findings = [loader, finding("So is this.", location="train.py:7")]
    show(training_scopes(), findings=findings, verdict=None, notes=["A note."])
    assert page.locator("main > :visible").first.get_attribute("id") == "findings"
    assert texts(page, "#finding-list :is(.number, .what, .advice)") == [
        *["1", "Data is slow.", "Try this."],
        *["2", "So is this.", "Try this."],
    ]
    assert texts(page, ".tags > *") == [
        *["input bound", " data", "rank 0", "from step 0"],
        *["hot spot", "at train.py:7"],
    ]
    assert page.locator("#findings button").count() == 0
    assert page.is_hidden("#no-findings")


def test_the_verdict_stands_in_for_findings(page, show):
    show(training_scopes(), verdict="No findings.")
    assert page.inner_text("#no-findings") == "No findings."
    assert page.is_visible("#no-findings")


def test_a_recording_with_no_steps_has_no_chart(page, show):
    show(training_scopes())
    assert texts(page, "nav a:visible") == [
        "Findings",
        "Stages and lines",
        "Time in scopes",
        "Scopes",
    ]


def test_a_path_selects_its_scope_wherever_the_table_hides_it(page, show):
    paths = [["step", "forward", "mlp"], ["step", "mlp"], ["mlp", "forward"]]
    show(training_scopes(), findings=[finding(path=path) for path in paths])
    assert texts(page, "#findings button") == ["step \u203a forward \u203a mlp"]
    page.fill("#filter", "attention")
    press(page, "Collapse all")
    page.click("#findings button")
    assert texts(page, "#selected, #selected-row .name") == ["mlp", "mlp"]
    assert page.input_value("#filter") == ""
    assert page.evaluate("document.activeElement.id") == "table"


def test_findings_are_only_ever_text(page, show):
    fields = dict.fromkeys(["kind", "advice", "phase", "location"], MARKUP)
    show(findings=[finding(f"{MARKUP}\u202e\n", path=[MARKUP], **fields)], verdict=MARKUP)
    assert page.text_content(".what") == MARKUP + r"\u202e\n"
    assert texts(page, "#no-findings, .advice, .tags b, .tags bdi") == [MARKUP] * 6
    assert page.locator("#injected").count() == 0


def test_long_words_wrap_in_a_narrow_window(page, show):
    word = "x" * 512
    scopes = training_scopes()
    scopes[0]["name"] = word
    with window_width(page, 400):
        show(scopes, findings=[finding(word, advice=word, path=[word], location=word)])
        assert overflow(page, "html") == 0
