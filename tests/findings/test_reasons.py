"""What `recscope diff` says of why two runs differ."""

import os
import random
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

from commands import recscope
from played import Job, Work
from recscope import record
from recscope._analysis.diff.line_matching import LineProfile, SourceLine, match
from recscope._capture import environment
from recscope._reading.phases import Phase
from training import LOG, SAVE, STEPS, VALIDATE, WAIT, adding, in_fetch, training


def played(directory, shift=0, home="/a", seed=1, jitter=0.02, extra=None, **times):
    """`extra` is the time of a line that is put in before the one that scores."""
    ms = {"load": 5, "score": 4, "log": 3, **times}
    job, chance, file = Job(seed), random.Random(seed), f"{home}/train.py"

    def at(line, *called):
        return ((file, "<module>", line + shift), *((file, f, n + shift) for f, n in called))

    for _ in range(400):
        speed, later = 1 + jitter * chance.uniform(-1, 1), int(extra is not None)
        pieces = [
            Work(Phase.OTHER, ms["load"], at(30, ("load", 5))),
            Work(Phase.FORWARD, 10, at(31)),
            Work(Phase.BACKWARD, 20, at(32)),
            *[Work(Phase.OTHER, extra or 0, at(33))] * later,
            Work(Phase.OTHER, ms["score"], at(33 + later)),
            Work(Phase.OTHER, ms["log"], at(34 + later)),
            Work(Phase.OPTIMIZER, 1, at(35 + later)),
        ]
        job.run([each._replace(ms=each.ms * speed) for each in pieces])
    job.stop()
    return job.record(directory)


def lead(old, new):
    return recscope("diff", old, new).stdout.partition("\n\n")[0].splitlines()


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return played(tmp_path_factory.mktemp("old"))


def test_a_line_is_found_though_it_has_moved_to_another_checkout(old, tmp_path):
    head, line = lead(old, played(tmp_path, shift=7, home="/b/c", seed=2, load=25))
    assert re.match(r"The new run is 4\d% slower. A step takes 63.\d ms, against 43.\d ms", head)
    assert re.match(r"  Line train.py:12 in load \(was line 5\): \+(19|20|21)\.\d ms", line)
    assert re.search(r"faster.*train.py:5 in load \(was line 12\): -", "".join(lead(tmp_path, old)))


def test_a_new_line_is_not_taken_for_the_one_that_had_its_number(old, tmp_path):
    _, line = lead(old, played(tmp_path, seed=2, extra=15))
    assert re.match(r"  Line train.py:33: \+1[456]\.\d ms, and it is new", line)


def test_a_difference_within_the_noise_is_none(old, tmp_path):
    (head,) = lead(old, played(tmp_path / "same", shift=3, seed=2))
    assert head.startswith("No change.")
    assert lead(old, played(tmp_path / "steady", seed=3, log=6))[0].startswith("The new run is 7%")
    assert lead(old, played(tmp_path / "noisy", seed=3, log=6, jitter=0.9))[0].startswith("No ch")


@pytest.mark.parametrize("steps", [50, 3000])
def test_a_slower_start_has_its_line_however_long_the_run_goes_on(tmp_path, steps):
    def starting(name, ms):
        job = Job()
        job.spend(Work(Phase.OTHER, ms, SAVE))
        training(adding(), steps, job=job).stop()
        return job.record(tmp_path / name)

    said = recscope("diff", starting("old", 3000), starting("new", 5000)).stdout
    assert "Line train.py:40 in save: +2.00 s" in said


@pytest.mark.parametrize(("old_ms", "new_ms"), [(200, 800), (4000, 4000)])
def test_the_start_and_the_end_of_a_long_run_each_have_their_own_error(tmp_path, old_ms, new_ms):
    def running(name, start_ms, end_ms):
        job = Job()
        job.spend(Work(Phase.OTHER, start_ms, SAVE))
        training(adding(), 700, job=job).spend(Work(Phase.OTHER, end_ms, VALIDATE))
        job.stop()
        return job.record(tmp_path / name)

    said = "\n".join(lead(running("old", 3000, old_ms), running("new", 5000, new_ms)))
    assert "train.py:40" in said and "train.py:60" not in said


def test_an_old_run_with_no_steps_blames_no_line_for_a_few_samples(tmp_path):
    def working(name, save_ms, log_ms):
        job = Job()
        job.spend(Work(Phase.OTHER, save_ms, SAVE))
        job.spend(Work(Phase.OTHER, log_ms, LOG))
        job.stop()
        return job.record(tmp_path / name)

    said = "\n".join(lead(working("old", 10_000, 50_000), working("new", 40_000, 56_000)))
    assert "train.py:40" in said and "train.py:30" not in said


@pytest.mark.parametrize(("steps", "is_named"), [(700, False), (7000, True)])
def test_a_small_change_is_put_at_a_line_only_if_there_are_enough_samples(
    tmp_path, steps, is_named
):
    def logging(name, ms):
        return training(adding(Work(Phase.OTHER, ms, LOG)), steps).record(tmp_path / name)

    head, *lines = lead(logging("old", 20), logging("new", 25))
    assert head.startswith("The new run is 4% slower")
    assert any("train.py:30" in line for line in lines) == is_named


def test_a_line_of_a_worker_is_matched_too(tmp_path):
    def waits(directory, ms, line):
        job = training(adding(Work(Phase.DATA, ms, WAIT)))
        job.add_worker()
        job.spend(Work(Phase.OTHER, (100 + ms) * STEPS, in_fetch(line, "decode")))
        return job.record(directory)

    old = waits(tmp_path / "old", 100, 5)
    assert len(lead(old, old)) == 1
    assert "in decode (was line 5): +" in lead(old, waits(tmp_path / "new", 300, 9))[1]


def test_two_changes_that_cancel_out_are_both_named(tmp_path):
    old, new = played(tmp_path / "old", load=15), played(tmp_path / "new", seed=2, log=13)
    head, *lines = lead(old, new)
    assert head.startswith("No change.")
    assert sorted(re.search(r":(\d+).*: ([-+])", x).groups() for x in lines) == [
        ("34", "+"),
        ("5", "-"),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_lines_are_matched_through_random_edits(seed):
    chance = random.Random(seed)
    old, new, truth, shift = {}, {}, {}, 0
    for line in range(1, 40):
        if chance.random() < 0.1:
            new[SourceLine("/new/b.py", "f", line + shift)] = LineProfile(1000, {f"new{line}"})
            shift += chance.randint(1, 5)
        profile = LineProfile(chance.uniform(1, 100), {f"callee{line}"} if line % 3 else set())
        places = SourceLine("/old/a.py", "f", line), SourceLine("/new/b.py", "f", line + shift)
        old[places[0]], truth[places[0]] = profile, places[1]
        new[places[1]] = LineProfile(profile.ns * chance.uniform(0.8, 1.25), profile.callees)
    assert match(old, new) == truth


def test_a_function_that_has_moved_to_another_file_is_matched():
    kept = {SourceLine("/a/main.py", "<module>", 1): LineProfile(1, {"score"})}
    before, after = SourceLine("/a/main.py", "score", 9), SourceLine("/a/metrics.py", "score", 2)
    assert match({**kept, before: LineProfile(1)}, {**kept, after: LineProfile(9)})[before] == after


def test_a_renamed_script_is_not_taken_for_a_library_that_only_one_run_has_sampled():
    before, after = (
        SourceLine("/a/train.py", "<module>", 9),
        SourceLine("/a/wider.py", "<module>", 9),
    )
    new = {after: LineProfile(9, {"load", "fit", "score"})}
    for file in ("/lib/x.py", "/lib/train.py"):
        new[SourceLine(file, "<module>", 1)] = LineProfile(1, {"load"}, is_library=True)
    assert match({before: LineProfile(1, {"load", "fit", "save"})}, new) == {before: after}


def train(directory, width, workers=0):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, width), nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    loader = torch.utils.data.DataLoader(range(60), batch_size=1, num_workers=workers)
    batch = torch.rand(256, 64)
    with record(directory):
        for _ in loader:
            model(batch).sum().backward()
            optimizer.step()
    return directory


def test_layers_operators_and_settings_and_the_page(tmp_path, monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setenv("RECSCOPE_CLOSE_UPS", "always")  # A busy machine may hold up any one.
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setattr(sys, "argv", ["train.py", "--password=hunter2"])
    old = train(tmp_path / "<old>", 8)
    monkeypatch.setenv("NCCL_ALGO", "<b>Ring")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    new = train(tmp_path / "new", 8192, workers=1)
    said = "\n".join(lead(old, new))
    assert "Layer Sequential > 2 (Linear): +" in said and "Sequential > 0" not in said
    assert re.search(
        r"Operator aten::linear at test_reasons.py:\d+ .* 256x8192 .*in place of", said
    )
    assert said.partition("These facts differ:\n")[2].splitlines() == [
        "  num_workers: 0, now 1",
        "  parameters: 4,689, now 544,833",
        "  cudnn.benchmark: False, now True",
        "  NCCL_ALGO: not set, now <b>Ring",
    ]
    assert not any(b"hunter2" in file.read_bytes() for file in new.iterdir())

    assert recscope("diff", old, new, "--html", tmp_path / "page.html").stdout == ""
    page = (tmp_path / "page.html").read_text()
    assert all(f"<h2>{each}" in page for each in ("old:", "new:", "Layers", "Operators", "Facts"))
    assert "&lt;b&gt;Ring" in page and "<b>" not in page and "<old>" not in page


def test_the_commit_is_that_which_git_gives(tmp_path):
    def git(*words, directory=tmp_path / "main"):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        command = ["git", *identity, "-C", directory, *words]
        return subprocess.check_output(command, text=True, env={"PATH": os.environ["PATH"]})

    git("init", "-q", "main", directory=tmp_path)
    git("commit", "-q", "--allow-empty", "-m", "first")
    git("worktree", "add", "-q", tmp_path / "other")
    git("commit", "-q", "--allow-empty", "-m", "second")
    for words in (["status"], ["pack-refs", "--all"], ["checkout", "-q", "--detach"]):
        git(*words)
        for checkout in (tmp_path / "main", tmp_path / "other"):
            expected = git("rev-parse", "HEAD", directory=checkout)[:12]
            assert environment._commit_in(checkout / ".git") == expected
