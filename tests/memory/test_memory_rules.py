"""Leaks and post-mortems, on made-up facts and with no clock."""

import copy
from types import SimpleNamespace

import pytest

from recscope._analysis.claims import render
from recscope._analysis.facts import Facts, Workers
from recscope._analysis.rules import memory_growth, out_of_memory
from recscope._analysis.steps.totals import SECOND
from recscope._reading.memory import (
    Device,
    Floor,
    Holding,
    Limit,
    MemoryOccasion,
    Pressure,
    Use,
    size_of,
)
from recscope._reading.notes import Notes
from recscope._reading.phases import Phase
from recscope._reading.snapshot import State
from recscope._reading.steps import Accelerators, Frame, Group, Life, Numbering, Pulse, StoredWindow
from training import RESUMED, as_if_resumed

MIB, GIB = 2**20, 2**30
FRAMES = {1: Frame(0, "model.py", 10, "forward", False), 2: Frame(0, "train.py", 30, "log", False)}
PATHS = [(), ("model",), ("model", "layers.0"), ("model", "layers.1"), ("metrics",)]
STEPS = 160


def activations(size, node=2):
    return Holding(node, 1, Phase.FORWARD, Use.OTHER, size)


def metrics(size):
    return Holding(4, 2, Phase.OTHER, Use.OTHER, size)


def weights(size):
    return Holding(0, 0, Phase.OTHER, Use.PARAMETERS, size)


def occasion(asker, holdings, step=7, reserved=0):
    return MemoryOccasion(
        (step or 0) * SECOND + 1, step, size_of(holdings), reserved, asker, holdings
    )


def device(holdings_at, name="cpu", passing=lambda step: 0, **fields):
    """Its steps take a second each. `passing` is what is in no holder's floor."""
    floors = [Floor(step, step * SECOND, holdings_at(step)) for step in range(0, STEPS, 10)]
    levels = [(size_of(holdings_at(step)) + passing(step), 0, 0) for step in range(STEPS)]
    peak = occasion(metrics(1), [*floors[-1].holdings, activations(passing(STEPS))])
    return Device(name, period_ns=SECOND, levels=levels, peak=peak, floors=floors, **fields)


def facts(*devices, rss=lambda _: GIB, steps=STEPS, pulse=None, busy=Phase.FORWARD, **pressure):
    def window(i):
        phases = [SECOND * (phase is busy) for phase in Phase]
        group = Group(phases, {"calls": 1, "busy_ns": SECOND}, steps=1, place=(i, 0), first_step=i)
        return StoredWindow(i, i * SECOND, (i + 1) * SECOND, {"rss_bytes": rss(i)}, [group])

    made_up = SimpleNamespace(
        devices=devices,
        lines=[],
        recent=[SimpleNamespace(number=steps - 1)],
        notes=Notes([]),
        windows=list(map(window, range(steps))),
        stack=lambda frame: [FRAMES[frame]] if frame else [],
    )
    snapshot = SimpleNamespace(
        processes=[SimpleNamespace(rank=None, state=State.RUNNING)],
        path=PATHS.__getitem__,
        steps_of=lambda _: made_up,
        accelerators_of=lambda _: Accelerators(0, "", 0, False, 0, 0),
        kernels_of=lambda _: None,
        numbering_of=lambda _: Numbering(),
        life_of=lambda _: Life(0, steps * SECOND, 0, 0, 0, "", has_stages=True),
        pulse_of=lambda _: pulse or Pulse(),
        pressure_of=lambda _: Pressure(is_current=True, tracks_tensors=bool(devices), **pressure),
    )
    return Facts(snapshot, 0)


def checked_for_numbering(find, facts):
    """Return the findings, once it is sure that each sentence would give a trainer's numbers."""
    findings = [render(facts, claim) for claim in find(facts)]
    resumed = copy.copy(facts)
    resumed.number = RESUMED
    assert [render(resumed, claim).text for claim in find(resumed)] == as_if_resumed(findings)
    return findings


def leaks(*devices, **options):
    return checked_for_numbering(memory_growth.find, facts(*devices, **options))


def test_a_leak_has_its_scope_its_line_its_rate_and_the_time_left():
    cpu = device(lambda step: [weights(GIB), activations(GIB), metrics(step * MIB)])
    limits = {"host": Limit(64 * GIB, 8 * GIB), "cgroup": Limit(4 * GIB, 4 * GIB - 600 * MIB)}
    (found,) = leaks(cpu, rss=lambda step: 2 * GIB + step * MIB, **limits)
    assert (found.path, found.location, found.step) == (("metrics",), "train.py:30", 0)
    assert "by 1.0 MiB a step" in found.text
    assert "the 4.0 GiB of the cgroup last another 10 min" in found.text


def test_a_leak_that_begins_late_says_when_and_no_time_left_without_a_limit():
    (found,) = leaks(device(lambda step: [weights(GIB), metrics(max(step - 70, 0) * MIB)]))
    assert found.step == 70
    assert "At that rate" not in found.text


def test_a_leak_in_all_layers_blames_their_parent():
    (found,) = leaks(device(lambda step: [activations(step * MIB, node) for node in (2, 3)]))
    assert (found.path, found.phase) == (("model",), "forward")


def test_a_leak_that_comes_in_jumps_is_one():
    assert len(leaks(device(lambda step: [metrics(step // 30 * 50 * MIB)]))) == 1


@pytest.mark.parametrize(
    "holdings_at",
    [
        pytest.param(lambda step: [metrics(max(step - 128, 0) * 4 * MIB)], id="late"),
        pytest.param(lambda step: [metrics(step * MIB * (step < 150))], id="freed at the end"),
        pytest.param(
            lambda step: [metrics(step * MIB), activations(GIB * (step < 60))],
            id="beside a larger buffer that goes",
        ),
    ],
)
def test_these_are_leaks_too(holdings_at):
    (found,) = leaks(device(holdings_at))
    assert found.location == "train.py:30"


def test_a_tensor_that_grows_as_it_passes_from_line_to_line_is_a_leak():
    cpu = device(lambda _: [weights(GIB)], passing=lambda step: step * MIB)
    (found,) = leaks(cpu, rss=lambda step: GIB + step * MIB)
    assert found.location == "model.py:10"


def test_tensors_that_only_move_to_another_line_are_no_leak():
    assert leaks(device(lambda step: [metrics(step * MIB), activations(GIB - step * MIB)])) == []


def test_a_leak_in_a_worker_is_found_by_its_parents_steps():
    worker = device(lambda _: [], passing=lambda step: step * MIB)._replace(floors=[])
    parent = facts(device(lambda _: [weights(GIB)]))
    parent.workers = Workers([facts(worker)])
    (found,) = checked_for_numbering(memory_growth.find, parent)
    assert (found.phase, found.location) == ("data", "model.py:10")
    assert "by 1.0 MiB a step" in found.text


def test_a_leak_on_a_device_counts_against_that_device():
    gpu = device(lambda step: [metrics(step * MIB)], "cuda:1", capacity_bytes=450 * MIB)
    (found,) = leaks(device(lambda _: [weights(GIB)]), gpu, host=Limit(GIB, GIB))
    assert "the 450.0 MiB of cuda:1 last another 5 min" in found.text


@pytest.mark.parametrize(
    "size_at",
    [
        pytest.param(lambda step: GIB, id="steady"),
        pytest.param(lambda step: min(step, 60) * 10 * MIB, id="a cache that fills"),
        pytest.param(lambda step: min(step, 130) * 10 * MIB, id="a cache that has just filled"),
        pytest.param(lambda step: step % 30 * 10 * MIB, id="cleared in each epoch"),
        pytest.param(lambda step: step % 85 * 10 * MIB, id="in its second long epoch"),
        pytest.param(lambda step: GIB * (step > 120), id="one allocation"),
        pytest.param(lambda step: 4 * step, id="a list of losses"),
    ],
)
def test_other_growth_is_no_leak(size_at):
    cpu = device(lambda step: [metrics(size_at(step))])
    assert leaks(cpu, rss=lambda step: GIB + size_at(step)) == []


def test_resident_memory_that_grows_without_the_tensors_is_said_to():
    (found,) = leaks(device(lambda _: [weights(GIB)]), rss=lambda step: GIB + step * MIB)
    assert "and its tensors have not" in found.text
    assert (found.path, found.location) == (None, None)


def test_without_the_option_a_leak_points_to_it():
    (found,) = leaks(rss=lambda step: GIB + step * MIB, host=Limit(8 * GIB, 2 * GIB))
    assert "of the host last another 102 min" in found.text
    assert "--memory" in found.advice


def failures(failure, name="cpu", steps=7, busy=Phase.FORWARD, **fields):
    failed = Device(name, failure=failure, **fields)
    return checked_for_numbering(out_of_memory.failures, facts(failed, steps=steps, busy=busy))


def test_a_failure_says_who_asked_for_how_much_and_who_held_the_rest():
    holdings = [weights(GIB), activations(3 * GIB), metrics(MIB)]
    (found,) = failures(occasion(metrics(2 * GIB), holdings))
    assert (found.path, found.location, found.step) == (("metrics",), "train.py:30", 7)
    assert found.text == (
        "An allocation of 2.0 GiB on cpu failed in step 7, at train.py:30 in log, in metrics. The "
        "process held 1.0 GiB of parameters and 3.0 GiB of other tensors, made mostly in forward, "
        "at model.py:10 in forward, in model > layers.0."
    )


@pytest.mark.parametrize(
    ("asked", "holdings", "reserved", "advice"),
    [
        (2, [weights(9 * GIB), activations(70 * GIB)], 79, "smaller batches"),
        (2, [weights(70 * GIB), activations(9 * GIB)], 79, "shard"),
        (2, [activations(60 * GIB)], 79, "expandable_segments"),
        (2, [activations(20 * GIB)], 21, "other processes"),
        (900, [activations(20 * GIB)], 21, "shapes"),
    ],
)
def test_the_advice_follows_what_filled_the_device(asked, holdings, reserved, advice):
    failure = occasion(activations(asked * GIB), holdings, reserved=reserved * GIB)
    (found,) = failures(failure, "cuda:0", capacity_bytes=80 * GIB)
    assert advice in found.advice


def test_a_failure_that_the_job_outlives_counts_unless_it_was_a_trial_at_the_start():
    (found,) = failures(occasion(metrics(GIB), [], step=50), steps=100)
    assert "The job went on for 49 steps." in found.text
    assert failures(occasion(metrics(GIB), [], step=0), steps=100) == []
    assert len(failures(occasion(metrics(GIB), [], step=None), steps=0)) == 1


def test_training_may_begin_with_a_search_for_the_largest_batch():
    assert failures(occasion(metrics(GIB), [], step=15), steps=100, busy=Phase.BACKWARD) == []
    assert failures(occasion(metrics(GIB), [], step=150), steps=200, busy=Phase.BACKWARD)
    assert failures(occasion(metrics(GIB), [], step=15), steps=15, busy=Phase.BACKWARD)


def kills(*devices, **pressure):
    pulse = Pulse(phase=Phase.FORWARD, latest_frame=1, has_steps=True)
    return checked_for_numbering(
        out_of_memory.kill, facts(*devices, pulse=pulse, rss_bytes=7 * GIB, **pressure)
    )


def test_a_death_near_a_limit_is_probably_a_kill():
    (found,) = kills(host=Limit(64 * GIB, 9 * GIB), cgroup=Limit(8 * GIB, 8 * GIB - 100 * MIB))
    assert (found.step, found.phase, found.location) == (STEPS, "forward", "model.py:10")
    assert "probably killed" in found.text
    assert "7.9 GiB of the cgroup's 8.0 GiB" in found.text
    assert "--memory" in found.advice


def test_with_the_option_a_kill_blames_the_holder_and_not_the_last_line():
    cpu = Device("cpu", holdings=[weights(GIB), metrics(5 * GIB)])
    (found,) = kills(cpu, host=Limit(8 * GIB, 7 * GIB, rise_bytes=GIB // 2))
    assert (found.path, found.location) == (("metrics",), "train.py:30")


@pytest.mark.parametrize(
    "pressure",
    [
        {},
        {"host": Limit(64 * GIB, 40 * GIB, 100 * MIB), "cgroup": Limit(8 * GIB, 7 * GIB)},
        {"host": Limit(2048 * GIB, 2000 * GIB)},
        {"address_space": Limit(GIB, GIB)},
    ],
)
def test_a_death_far_from_any_limit_is_not(pressure):
    assert kills(**pressure) == []
