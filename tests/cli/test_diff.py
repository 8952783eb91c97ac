"""recscope diff."""

import json

import pytest

from commands import error_of, recscope
from recordings import pause, stats
from recscope import record


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    old, new = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    with record(old):
        for name, ms in [("same", 100), ("slower", 40), ("faster", 200), ("tiny", 0), ("gone", 0)]:
            pause(name, ms)
    with record(new):
        for name, ms in 2 * [("same", 100), ("slower", 400), ("faster", 100), ("tiny", 20)]:
            pause(name, ms)
        pause("added", 0)
    return old, new


def test_the_largest_change_per_call_comes_first(runs):
    table = recscope("diff", *runs).stdout.partition("\n\nscope")[2]
    rows = [line.split() for line in table.splitlines()[1:]]
    assert [row[0] for row in rows[:2]] == ["slower", "faster"]
    assert {row[0] for row in rows if {"new", "gone"} & set(row[1:])} == {"added", "gone"}
    first = json.loads(recscope("diff", *runs, "--json").stdout)[0]
    old, new = (stats(run)["slower"].total_ns for run in runs)
    assert (first["old_ns"], first["new_ns"]) == (old, new / 2)
    assert first["percent"] == pytest.approx(100 * (new / 2 / old - 1))
    assert first["effect_ns"] == pytest.approx(new - 2 * old, abs=1)


def test_the_gate(runs):
    failed = recscope("diff", *runs, "--fail-above", "90%", "--min-share", 25, status=1).stderr
    assert [line.split()[2] for line in failed.splitlines()] == ["slower", "passed"]
    recscope("diff", *runs, "--fail-above", 90, "--filter", "same")
    recscope("diff", *runs, "--fail-above", 30, "--filter", "same", "--by", "total", status=1)
    recscope("diff", *runs, "--fail-above", 90, "--filter", "tiny", "--min-share", 0, status=1)
    recscope("diff", runs[0], runs[0], "--fail-above", 0)


def test_a_gate_with_nothing_to_judge_does_not_pass(runs):
    assert "no path in common" in error_of("diff", *runs, "--fail-above", 5, "--filter", "added")
    assert "invalid" in recscope("diff", *runs, "--fail-above", "nan", status=2).stderr


def test_a_new_outermost_scope_counts_against_the_gate(tmp_path):
    for run, ms in [("old", None), ("new", 300)]:
        with record(tmp_path / run):
            pause("step", 20)
            if ms:
                pause("added", ms)
    result = recscope("diff", tmp_path / "old", tmp_path / "new", "--fail-above", 200, status=1)
    assert "added is new" in result.stderr
