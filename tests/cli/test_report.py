"""recscope report, and what all the commands that read have in common."""

import json
import os
import re
import subprocess
import sys
import unicodedata

import pytest
import torch

from browser import chromium_page
from commands import COMMAND, Terminal, error_of, recscope
from recordings import MS, SlowBackward, pause
from recscope import load, record, record_function

HOSTILE = "\x1b[2J\x9b\u202e</script><img src=x onerror=alert(1)>\n"
READERS = [["report"], ["report", "--json"], ["stacks"], ["top"], ["trace", "-o", "-"]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my rün")
    with record(directory, keep_slowest="step"):
        for step in range(7):
            with record_function("step"):
                pause("load", 300 if step == 3 else 1)
                with record_function("forward"), record_function("layer"):
                    y = SlowBackward.apply(torch.ones(1, requires_grad=True), [])
                y.backward()
        pause("x" * 600, 0)
        pause("漢字" * 40, 0)
        still_open = record_function(HOSTILE, HOSTILE).__enter__()
    still_open.__exit__(None, None, None)
    return directory


def names(*args):
    paragraphs = recscope("report", *args).stdout.split("\n\n")
    (table,) = (each for each in paragraphs if each.startswith("scope "))
    return [re.match(r" *\S+( > \S+)*", line)[0][:30] for line in table.splitlines()[1:]]


def test_the_table_is_that_of_the_library_with_findings_and_losses(run):
    output = recscope("report", f"{run}/").stdout
    assert load(run).table().split("\n\n")[0] in output
    assert re.search(r"Most of the excess, \d+\.\d ms, is in step > load\.", output)
    assert "1 open scope" in output
    assert output.endswith("\nnames cut: 1\n")


def test_sorting_depth_and_filter(run):
    assert names(run, "--filter", "FORW") == ["step", "  forward", "    layer"]
    assert names(run, "--filter", "step", "--depth", 2) == ["step", "  load", "  forward"]
    by_backward = names(run, "--filter", "step", "--sort", "backward")
    assert by_backward == ["step", "  forward", "    layer", "  load"]
    assert names(run, "--flat", "--sort", "self")[0] == "step > load"
    assert "No scope's name holds 'zzz'" in recscope("report", run, "--filter", "zzz").stdout


def test_json_has_the_exact_names_and_figures(run):
    document = json.loads(recscope("report", run, "--json").stdout)
    for scope, row in zip(document["scopes"], load(run).stats(), strict=True):
        assert [scope[field] for field in row._fields] == [list(row.path), *row[1:]]
    assert document["losses"] == {"names cut": 1}
    assert [process["state"] for process in document["processes"]] == ["stopped"]


@pytest.mark.parametrize("columns", [50, 80, 140])
def test_it_fits_the_terminal(run, columns):
    status, output = Terminal("report", run, columns=columns).finish()
    lines = output.replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
    widths = [sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines]
    assert (status, max(widths)) == (0, columns)
    assert "backward" in output


def test_the_page_of_a_real_run(run, tmp_path):
    recscope("report", run, "--html", tmp_path / "page.html")
    with chromium_page() as page:
        errors = []
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "page.html").as_uri())
        text = page.inner_text("body")
        assert (errors, page.locator("img").count()) == ([], 0)
    for expected in ("is in step > load", "names cut: 1", "layer", "<img src=x"):
        assert expected in text


def test_the_page_takes_recent_calls_apart_where_none_were_kept(tmp_path):
    from recscope._analysis import slow_scopes
    from recscope._commands import reading

    with record(tmp_path):
        for step in range(9):
            with record_function("step"):
                pause("usual", 10)
                if step == 4:
                    pause("checkpoint", 200)
    snapshot = reading.read(tmp_path)
    step = slow_scopes.recent_calls(snapshot)[0]
    parts = {snapshot.names[part.node]: part for part in step.parts}
    assert step.culprit == parts["checkpoint"]
    assert (parts["checkpoint"].typical_ns, parts["checkpoint"].count) == (0, 1)
    assert 9 * MS < parts["usual"].typical_ns <= parts["step"].typical_ns < 200 * MS


def test_an_excess_that_is_spread_over_siblings_is_blamed_on_their_parent(tmp_path):
    with record(tmp_path, keep_slowest="step"):
        for step in range(9):
            with record_function("step"), record_function("model"):
                for name in "abcd":
                    pause(name, 100 if step == 4 else 1)
    assert re.search(
        r"Most of the excess, .*, is in step > model\.", recscope("report", tmp_path).stdout
    )


@pytest.mark.parametrize("later_events", [0, 300_000], ids=["in the rings", "overwritten"])
def test_a_kept_step_is_taken_apart_from_its_own_events_alone(tmp_path, later_events):
    from recscope._analysis import slow_scopes
    from recscope._commands import reading

    with record(tmp_path, keep_slowest="step"):
        for step in range(9):
            with record_function("step"):
                for _ in range(3):
                    pause("layer", 70 if step == 4 else 1)
        for _ in range(later_events):
            with record_function("later"):
                pass
    snapshot = reading.read(tmp_path)
    (step,) = slow_scopes.kept_calls(snapshot, limit=1)
    counts = {snapshot.names[part.node]: part.count for part in step.parts}
    assert counts == {"step": 1, "layer": 3}
    assert step.culprit.total_ns >= 210 * MS
    names = [e.name for e in snapshot.finished_events(0, (step.event.start_ns, step.event.end_ns))]
    assert names.count("layer") == 3
    assert "later" not in names


@pytest.mark.parametrize("command", [["report"], ["report", "--flat"], ["stacks"], ["top"]])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_name_cannot_act_on_the_terminal(run, command, encoding):
    output = recscope(*command, run, env={**os.environ, "PYTHONIOENCODING": encoding}).stdout
    assert output.replace("\n", "").isprintable()
    assert r"\x1b[2J\x9b\u202e" in output


@pytest.mark.parametrize("command", [*READERS, ["diff", "DIR"], ["report", "--html", os.devnull]])
def test_reading_imports_no_torch(run, command):
    words = [run if word == "DIR" else word for word in command]
    log = recscope(*words, run, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "recscope._reader" in log
    assert "torch" not in log


def test_the_installed_script_imports_no_torch_until_asked(tmp_path):
    (tmp_path / "recscope").write_text(
        "import sys, recscope._commands\n"
        "assert 'torch' not in sys.modules\n"
        "from recscope import record_function\n"
    )
    subprocess.run([sys.executable, tmp_path / "recscope", "report"], check=True)


@pytest.mark.parametrize("command", READERS)
def test_a_missing_or_empty_directory_is_one_line(tmp_path, command):
    assert error_of(*command, tmp_path / "none").endswith("none: No such file or directory")
    (tmp_path / "notes.txt").write_text("stray")
    assert error_of(*command, tmp_path).endswith("holds no recording")
    assert error_of(*command, tmp_path / "notes.txt").endswith("is not a recording")


def test_a_name_that_keeps_nothing_is_pointed_out(tmp_path):
    with record(tmp_path, keep_slowest="stpe"):
        pause("step", 0)
    assert "Nothing was kept" in recscope("report", tmp_path).stdout


def test_stray_files_change_no_result(run, tmp_path):
    (file,) = run.iterdir()
    (tmp_path / file.name).symlink_to(file)
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "junk.recscope").write_text("stray")
    result = recscope("report", "~", env={**os.environ, "HOME": str(tmp_path)})
    assert result.stdout.splitlines()[1:] == recscope("report", run).stdout.splitlines()[1:]
    assert result.stderr == f"recscope: warning: {tmp_path}/junk.recscope is not a recording\n"


@pytest.mark.parametrize("command", [["report", "--html"], ["trace", "-o"]])
def test_an_unwritable_output_is_one_line_and_loses_nothing(run, tmp_path, command):
    assert error_of(*command, tmp_path / "no" / "f", run).endswith("f: No such file or directory")
    assert error_of(*command, "/dev/full", run).endswith("No space left on device")
    (file,) = run.iterdir()
    assert "choose another name" in error_of(*command, file, run)
    assert load(run).stats()


@pytest.mark.parametrize("command", READERS)
def test_a_closed_pipe_is_silent(run, command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end) as stdout:
        result = subprocess.run([*COMMAND, *command, run], stdout=stdout, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")
