"""Jobs on a simulated device, with a fake clock. tests/gpu has those with real PyTorch."""

import random

import pytest

from played import MS, WAITING, Job, Work
from recscope._reading.kernel_times import KernelTimes
from recscope._reading.phases import Phase
from training import BACKWARD, LOG, MATMUL, UPDATE, computing, findings_of, run_of

SLOW = ("train.py", "<module>", 1), ("model.py", "dawdle", 70)


def on_device(work_of, steps=200, seed=None, throttle=lambda _: None):
    """Return the job and the device's true idle time. Each piece of work launches as it begins."""
    job, host_ms, free_ms, idle_ms = Job(seed, has_device=True), 0, 0, 0
    for i in range(steps):
        if throttled := throttle(i):
            job.throttle(*throttled)
        job.beat()
        job.run(pieces := work_of(i, free_ms - host_ms))
        for work in pieces:
            idle_ms += max(host_ms - free_ms, 0)
            free_ms = max(free_ms, host_ms) + work.device_ms
            host_ms += work.ms
    job.spend(Work(Phase.OTHER, max(free_ms - host_ms, 0) + 1, LOG, activity=WAITING))
    job.stop()
    return job, idle_ms


def passes(factor=1.0, python_ms=0):
    return [
        computing(Phase.FORWARD, 1, MATMUL, device_ms=10 * factor),
        *[Work(Phase.FORWARD, python_ms, SLOW)] * bool(python_ms),
        computing(Phase.BACKWARD, 1, BACKWARD, device_ms=20 * factor),
        computing(Phase.OPTIMIZER, 1, UPDATE, device_ms=5 * factor),
    ]


def reading_the_loss(lag_ms):
    return [Work(Phase.OTHER, lag_ms, LOG, activity=WAITING)] * (lag_ms > 0)


def test_a_host_that_runs_far_ahead_has_no_finding_and_no_slow_end():
    run = run_of(on_device(lambda *_: passes(python_ms=5), steps=800)[0])
    assert run.findings() == []
    assert run.stages()["steps"] == pytest.approx(800 * 35 * MS, rel=0.01)
    assert run.throughput()["steps_per_s"] == pytest.approx(1000 / 35, rel=0.01)
    assert "model.py:70" not in [line.location for line in run.lines() if line.ns > 50 * MS]


def test_a_line_costs_only_what_the_queue_does_not_hide():
    job, idle_ms = on_device(lambda *_: passes(python_ms=60))
    (found,) = findings_of(job)
    assert (found.kind, found.location) == ("hot_spot", "model.py:70")
    assert found.cost_ns == pytest.approx(idle_ms * MS, rel=0.06)


@pytest.mark.parametrize("seed", range(8))
def test_idleness_is_known_for_steps_of_any_length_and_shape(seed):
    chance = random.Random(seed)
    scale = chance.choice([0.1, 1, 20])

    def piece(phase, line):
        ms, device_ms = (scale * chance.uniform(0, 6) for _ in range(2))
        return computing(phase, ms, (("model.py", "forward", line),), device_ms=device_ms)

    phases = [Phase.FORWARD] * 5 + [Phase.BACKWARD] * 5 + [Phase.OPTIMIZER]
    pieces = [piece(phase, line) for line, phase in enumerate(phases, 1)]
    count = round(300 / min(scale, 1))  # For about 12 s or more.
    job, idle_ms = on_device(lambda _, lag_ms: reading_the_loss(lag_ms) + pieces, count, seed)
    steps = run_of(job).steps()
    total_ns = sum(sum(step.device_phases.values()) for step in steps)
    late = [step.device_idle_ns / sum(step.device_phases.values()) for step in steps[count // 3 :]]
    assert late == pytest.approx([idle_ms * MS / total_ns] * len(late), abs=0.1)


def test_growth_of_all_phases_on_the_device_is_a_slowdown():
    job, _ = on_device(lambda i, lag_ms: reading_the_loss(lag_ms) + passes(1 + 0.4 * (i >= 100)))
    (found,) = findings_of(job)
    assert (found.kind, found.step) == ("slowdown", 100)
    assert "from 35.0 ms to " in found.text


@pytest.mark.parametrize(
    ("reasons", "clock_mhz", "kind"),
    [(0x40, 1000, "throttled"), (0x04, 1000, None), (4, 600, "throttled")],
)
def test_throttling_but_not_the_usual_limit_on_power(reasons, clock_mhz, kind):
    factor = 1400 / clock_mhz
    job, _ = on_device(
        lambda _, lag_ms: reading_the_loss(lag_ms) + passes(factor),
        throttle=lambda _: (35 * (factor - 1), clock_mhz, reasons),
    )
    costs = {each.kind: each.cost_ns for each in findings_of(job)}
    assert costs == ({kind: pytest.approx(198 * 35 * (factor - 1) * MS, rel=0.02)} if kind else {})


@pytest.mark.parametrize(
    ("kernels_ns", "shares"),
    [
        ({"FORWARD": 50, "BACKWARD": 200, "OPTIMIZER": 10}, [0.5, 1, 0.1]),
        # 45 ns of the forward kernels do not fit that phase, so they ran in the optimizer's.
        ({"FORWARD": 145, "BACKWARD": 200, "OPTIMIZER": 10}, [1, 1, 0.55]),
        ({"FORWARD": 900}, [1, 1, 1]),
    ],
)
def test_the_kernels_own_times_bound_the_work_of_each_phase(kernels_ns, shares):
    busy_ns = {"FORWARD": 80, "OTHER": 20, "BACKWARD": 200, "OPTIMIZER": 100, "COMMUNICATION": 70}
    kernels = KernelTimes(1, [kernels_ns.get(phase.name, 0) for phase in Phase])
    found = kernels.shares_of_work([busy_ns.get(phase.name, 0) for phase in Phase])
    assert found[Phase.FORWARD : Phase.COMMUNICATION] == pytest.approx(shares)
    assert (found[Phase.OTHER], found[Phase.COMMUNICATION]) == (found[Phase.FORWARD], 1)
