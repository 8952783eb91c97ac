"""Every view leads with the findings.

A busy machine may add findings, so these tests look only for the one that they planted.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import recscope as package
from commands import background, error_of, recscope, script, wait_for
from recordings import MS, pause

HOSTILE = "</script><b id='injected'>\x1b[2J"

TRAINING = """
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 30
    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.ones(4)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(Slow()):
    model(batch).sum().backward()
    optimizer.step()
print("trained")
"""

HANGING = """
import sys, time, recscope
def stuck():
    time.sleep(600)
with recscope.record(sys.argv[1]):
    for i in range(11):
        if i == 10:
            print("stuck", flush=True)
            with recscope.record_function("waiting"):
                stuck()
        with recscope.record_function("work"):
            recscope.step()
"""


def page_of(directory, file):
    """Return the page's text, and the report that it holds."""
    package.load(directory).export_html(file)
    text = file.read_text(encoding="utf-8")
    return text, data_in(text)


def data_in(page):
    return json.loads(re.search(r'type="application/json"[^>]*>(.*?)</script>', page, re.S)[1])


def findings_in(directory):
    findings = [finding._asdict() for finding in package.load(directory).findings()]
    return json.loads(json.dumps(findings))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The recording of an unchanged job with a slow loader, and the result of running it."""
    home = tmp_path_factory.mktemp("trained")
    result = recscope("run", script(home, TRAINING, "train.py"), cwd=home)
    (directory,) = filter(Path.is_dir, (home / "recscope-runs").iterdir())
    return directory, result


def assert_leads_with_the_loader(text):
    parts = ["1. ", "Waiting for data", "train.py:7 in __getitem__", "has no workers", "scope "]
    places = [text.find(part) for part in parts]
    assert -1 not in places and places == sorted(places), text


def test_the_summary_leads_with_findings_and_fits_a_screen(trained):
    _, result = trained
    assert result.stdout == "trained\n"
    assert_leads_with_the_loader(
        result.stderr.partition("\n\n")[2]
    )  # After the lines of the start.
    assert "30 steps in" in result.stderr
    assert re.search(r"^step .* data \d+%", result.stderr, re.M)
    assert len(result.stderr[result.stderr.index("30 steps in") :].splitlines()) <= 24


@pytest.mark.parametrize("command", ["report", "top"])
def test_a_command_leads_with_the_findings_of_the_latest_run(trained, command):
    directory, _ = trained
    assert_leads_with_the_loader(recscope(command, cwd=directory.parent.parent).stdout)


def test_json_leads_with_the_findings(trained):
    directory, _ = trained
    document = json.loads(recscope("report", directory, "--json").stdout)
    assert next(iter(document)) == "findings"
    assert {"scopes", "losses", "warnings", "processes"} <= document.keys()
    assert document["findings"] == findings_in(directory)
    costs = [finding["cost_ns"] or 0 for finding in document["findings"]]
    assert costs == sorted(costs, reverse=True)
    (finding,) = (each for each in document["findings"] if each["kind"] == "input_bound")
    assert " ".join(finding) == "kind text advice cost_ns phase path location rank step"
    assert finding["location"].endswith("train.py:7")
    assert finding["cost_ns"] >= 20 * 50 * MS


def test_the_page_has_the_findings_the_history_and_the_samples(trained, tmp_path):
    directory, _ = trained
    _, exported = page_of(directory, tmp_path / "exported.html")
    recscope("report", directory, "--html", tmp_path / "reported.html")
    for data in (exported, data_in((tmp_path / "reported.html").read_text(encoding="utf-8"))):
        assert data["findings"] == findings_in(directory) != []
        assert data["history"]
        assert "__getitem__" in json.dumps(data["samples"])


def test_the_live_views_show_a_hang(tmp_path):
    directory = tmp_path / "run"
    command = sys.executable, script(tmp_path, HANGING), directory
    with background(*command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "stuck\n"
        wait_for(lambda: any(each["kind"] == "hang" for each in findings_in(directory)), 240)
        top = recscope("top", directory, "--interval", 0.05).stdout
        stacks = recscope("stacks", directory).stdout
    assert top.startswith("1. Step 10 has made no progress")
    assert "script.py:4 in stuck" in top
    assert stacks.index("script.py:4 in stuck") < stacks.index("waiting")


@pytest.mark.parametrize(("steps", "reason"), [(0, "no step was seen"), (3, "too few steps")])
def test_a_report_says_why_it_cannot_tell(tmp_path, steps, reason):
    with package.record(tmp_path):
        pause("work", 0)
        for _ in range(steps):
            package.step()
    text = recscope("report", tmp_path).stdout
    assert text.index(reason) < text.index("\nwork")
    document = json.loads(recscope("report", tmp_path, "--json").stdout)
    assert document["findings"] == [] and reason in document["verdict"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs whose steps differ only outside their one scope, and a run with no steps."""
    old, new, stepless = map(tmp_path_factory.mktemp, ("old", "new", "stepless"))
    with package.record(old):
        for _ in range(2000):
            package.step()
        pause("work", 300)
    with package.record(new):
        for _ in range(8):
            time.sleep(0.1)
            package.step()
        for _ in range(2000):
            pause("work", 0)
    with package.record(stepless):
        pause("work", 0)
    return old, new, stepless


def test_the_first_table_of_diff_has_the_steps(runs):
    tables = recscope("diff", *runs[:2]).stdout.partition("\n\n")[2]
    rows = [line.split()[0] for line in tables.splitlines() if line]
    assert rows[:2] == ["steps", "step"]
    assert rows.index("other") < rows.index("scope") < rows.index("work")
    assert "work" not in recscope("diff", *runs[:2], "--steps").stdout.partition("\n\n")[2]


def test_the_json_of_diff_is_about_paths_unless_steps_are_asked_for(runs):
    paths = json.loads(recscope("diff", *runs[:2], "--json").stdout)
    assert [change["path"] for change in paths] == [["work"]]
    steps = json.loads(recscope("diff", *runs[:2], "--json", "--steps").stdout)
    changes = {"/".join(change["path"]): change for change in steps}
    assert changes["step"].keys() == paths[0].keys()
    assert changes["step"]["new_ns"] >= 95 * MS
    assert "step/other" in changes and "work" not in changes


def test_the_gate_of_diff_judges_steps_and_paths(runs):
    old, new, _ = runs
    assert "step is" in recscope("diff", old, new, "--fail-above", 50, status=1).stderr
    recscope("diff", old, new, "--fail-above", 50, "--filter", "work")
    assert "step is" in recscope("diff", old, new, "--fail-above", 50, "--steps", status=1).stderr
    assert "work is" in recscope("diff", new, old, "--fail-above", 50, status=1).stderr
    recscope("diff", new, new, "--fail-above", 0, "--steps")


def test_diff_of_a_run_with_no_steps(runs):
    old, _, stepless = runs
    assert "old mean" not in recscope("diff", old, stepless).stdout.partition("scope")[0]
    assert "new run has no steps" in error_of("diff", old, stepless, "--steps")
    assert "old run has no steps" in error_of("diff", stepless, old, "--steps")


def test_hostile_args_and_file_names_stay_text(tmp_path):
    directory, file = tmp_path / "run", f"{HOSTILE}.py"
    slow = compile("time.sleep(1.5)", file, "exec")
    with package.record(directory, step="request"):
        for i in range(40):
            with package.record_function("request", HOSTILE):
                exec(slow) if i == 30 else time.sleep(0.002)
    (stall,) = (each for each in findings_in(directory) if each["kind"] == "stall")
    assert stall["location"] == f"{file}:1"
    assert stall["text"].isprintable()
    for command in ("report", "top"):
        text = recscope(command, directory).stdout
        assert "\x1b" not in text
        assert r"(</script><b id='injected'>\x1b[2J)" in text and r"\x1b[2J.py:1" in text
    assert stall in json.loads(recscope("report", directory, "--json").stdout)["findings"]
    page, data = page_of(directory, tmp_path / "page.html")
    assert "<b id=" not in page and "\x1b" not in page
    assert stall in data["findings"]
