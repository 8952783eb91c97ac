"""`Recording.metrics`, and what the trainers' modules share. No trainer is needed for these."""

import json
import time

import pytest
import torch

import commands
import recscope
from recscope._api.trainers import Plan
from recscope._api.trainers import finish as summarize
from support import finish, fork

PHASES = "data forward backward optimizer communication checkpoint evaluation compile gc other"


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train():
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def take(steps=1, seconds=0.0):
        for _ in range(steps):
            model(torch.ones(2, 4)).sum().backward()
            time.sleep(seconds)
            optimizer.step()

    return take


def test_metrics_are_of_the_steps_since_the_last_call(train):
    with recscope.record("run") as recording:
        assert recording.metrics() == {"recscope/steps": 0}
        train()
        assert recording.metrics()["recscope/steps"] == 1
        train(seconds=0.05)
        train(4)
        metrics = recording.metrics()
        assert recording.metrics() == {"recscope/steps": 0}
    steps = recscope.load("run").steps()[1:]
    assert {type(value) for value in metrics.values()} == {float}
    assert metrics.pop("recscope/rss_bytes") > 2**20
    assert metrics == pytest.approx(
        {
            "recscope/steps": 5,
            "recscope/step_ms": sum(step.duration_ns for step in steps) / 5e6,
            "recscope/max_step_ms": max(step.duration_ns for step in steps) / 1e6,
            **{
                f"recscope/{phase}_ms": sum(step.phases[phase] for step in steps) / 5e6
                for phase in PHASES.split()
            },
        }
    )


def test_a_recording_that_has_stopped_gives_its_last_steps_and_none_of_anothers(train):
    with recscope.record("first") as first:
        train(3)
    with recscope.record("second") as second:
        train(5)
        first.stop()
        assert [first.metrics()["recscope/steps"] for _ in range(2)] == [3, 0]
        assert second.metrics()["recscope/steps"] == 5


def test_a_forked_child_has_none_of_its_parents_metrics(train):
    def child():
        assert recording.metrics() == {"recscope/steps": 0}

    with recscope.record("run") as recording:
        train(3)
        finish(fork(child))


def test_requests_are_steps_too():
    with recscope.record("run", step="request") as recording:
        for _ in range(3):
            with recscope.record_function("request"):
                time.sleep(0.01)
        metrics = recording.metrics()
    assert metrics["recscope/steps"] == 3 and metrics["recscope/step_ms"] >= 10


def fit(train, numbers, stall=None, directory=None, at_each_step=lambda: None):
    training = Plan(directory, {}).begin("fit")
    training.begin_steps(numbers[0])
    for number in numbers:
        train(2)  # The trainer's word counts, and not the optimizer's.
        time.sleep(0.002 + 1.5 * (number == stall))
        at_each_step()
        training.end_step()
    training.end()
    return training


def test_findings_and_the_summary_give_the_trainers_number(train, tmp_path):
    summary = summarize(fit(train, range(5000, 5060), stall=5040, at_each_step=recscope.step))
    (directory,) = tmp_path.glob("recscope-runs/[!.]*")
    run = recscope.load(directory)
    assert [step.index for step in run.steps()] == list(range(60))
    assert (run.findings()[0].kind, run.findings()[0].step) == ("stall", 5040)
    assert "1. Step 5,040 took" in summary and directory.name in summary
    assert json.loads(commands.recscope("report", "--json").stdout)["findings"][0]["step"] == 5040


def test_trainings_inside_a_recording_join_it_and_each_keep_their_numbers(train, tmp_path):
    with recscope.record("run") as recording:
        train(3)
        first = fit(train, range(100, 160), stall=130)
        second = fit(train, range(40))
        train(4)
        assert recording.metrics()["recscope/steps"] == 3 + 60 + 40 + 4
    assert [each.metrics()["recscope/steps"] for each in (first, second)] == [60, 40]
    assert summarize(first) == "" and not (tmp_path / "recscope-runs").exists()
    assert recscope.load("run").findings()[0].step == 130


def test_each_training_has_a_directory_of_its_own_in_the_one_that_is_given(train, tmp_path):
    fit(train, range(3), directory="my rüns/")
    assert summarize(fit(train, range(5), directory="my rüns/")).startswith("5 steps in")
    assert len(list(tmp_path.glob("my rüns/*/*.recscope"))) == 2


def fail(train):
    with pytest.raises(ZeroDivisionError):
        fit(train, range(3), at_each_step=lambda: 1 / 0)


def test_a_training_that_raised_gives_way_to_the_next_recording(train):
    fail(train)
    fail(train)
    with recscope.record("run"):
        train(3)
    assert len(recscope.load("run").steps()) == 3


def test_optimizers_end_the_steps_again_after_a_training_that_raised(train):
    with recscope.record("run"):
        fail(train)
        train(7)
    assert len(recscope.load("run").steps()) == 7


def test_a_training_keeps_its_recording_from_what_begins_inside_it(train):
    def inside():
        with pytest.raises(RuntimeError, match="already"):
            recscope.record("other")
        assert summarize(fit(train, range(50, 52))) == ""

    assert summarize(fit(train, range(4), at_each_step=inside)).startswith("4 steps in")


@pytest.mark.parametrize("option", ["step", "memroy"])
def test_a_wrong_option_is_refused_before_the_training(option):
    with pytest.raises(TypeError, match=option):
        Plan(None, {option: True})
