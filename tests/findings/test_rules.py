"""The rules, on jobs that the real writer records on a fake clock."""

import random

import pytest

from played import MS, WAITING, Job, Work
from recscope._reading.phases import Phase
from training import (
    BACKWARD,
    CACHE,
    DECODE,
    LOAD,
    LOG,
    MATMUL,
    SAVE,
    STEPS,
    VALIDATE,
    WAIT,
    WARM_UP,
    WRITE,
    adding,
    computing,
    findings_of,
    healthy,
    in_order,
    nothing,
    run_of,
    training,
)

WARM_STEPS = STEPS - WARM_UP
LAYERS = [("decoder", f"layers.{i}") for i in range(20)]


def find(work_of, worker=(), **options):
    """`worker` is what a DataLoader's worker does."""
    job = training(work_of, **options)
    job.stop()
    if worker:
        job.add_worker()
        for work in worker:
            job.spend(work)
        job.stop()
    return findings_of(job)


def stuck(job, seconds, phase, stack):
    """Leave the job waiting in a phase for that long, as if it were then killed."""
    if phase is not Phase.OTHER:
        job.begin(phase)
    job.spend(Work(phase, 1000 * seconds, stack, activity=WAITING))
    job.beat()
    return job


def only(findings, kind, cost_ms=None, **fields):
    assert [finding.kind for finding in findings] == [kind], findings
    (finding,) = findings
    assert {name: getattr(finding, name) for name in fields} == fields
    assert finding.cost_ns == (cost_ms and pytest.approx(cost_ms * MS, rel=0.05))
    assert finding.text and finding.advice
    return finding


def test_a_healthy_job_has_no_findings():
    assert find(adding()) == []


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_few_steps_say_nothing(steps):
    assert find(adding(Work(Phase.DATA, 900, LOAD)), steps=steps) == []


@pytest.mark.parametrize("length", [1, 2, 6])
def test_a_warm_up_is_no_fault(length):
    work = Work(Phase.FORWARD, 3000, CACHE), Work(Phase.DATA, 500, LOAD)
    assert find(adding(*work, Work(Phase.COMPILE, 5000, MATMUL), when=lambda i: i < length)) == []


def test_a_regular_evaluation_is_no_fault():
    work = Work(Phase.EVALUATION, 3000, VALIDATE), Work(Phase.EVALUATION_DATA, 100, LOAD)
    assert find(adding(*work, when=lambda i: i % 25 == 24)) == []


@pytest.mark.parametrize("seed", range(20))
def test_brief_noise_is_no_fault(seed):
    noise = random.Random(seed)
    bursts = {start + i for start in noise.sample(range(STEPS), 4) for i in range(3)}

    def work_of(i):
        work = healthy(noise.uniform(1.5, 3) if i in bursts else 1)
        return [each._replace(ms=each.ms * noise.uniform(0.85, 1.15)) for each in work]

    assert find(work_of, rss_mib=lambda _: noise.uniform(480, 560)) == []


@pytest.mark.parametrize("factor", [lambda i: 1.5 if i >= 100 else 1, lambda i: 1 + i / 400])
def test_a_machine_that_slows_every_phase_alike_is_no_fault(factor):
    assert find(lambda i: healthy(factor(i))) == []


def test_a_slow_loader_is_input_bound():
    found = find(adding(Work(Phase.DATA, 58, LOAD)))
    finding = only(
        found, "input_bound", 60 * WARM_STEPS, phase="data", location="dataset.py:88", step=0
    )
    assert "has no workers" in finding.advice


@pytest.mark.parametrize("every", [1, 4])
def test_a_wait_for_workers_leads_to_their_line(every):
    work_of = adding(Work(Phase.DATA, 100 * every, WAIT), when=lambda i: i % every == every - 1)
    found = find(work_of, worker=[Work(Phase.OTHER, 100 * STEPS, DECODE)])
    finding = only(found, "input_bound", 102 * WARM_STEPS, location="dataset.py:99")
    assert "raise num_workers" in finding.advice


def test_a_slow_validation_loader_is_charged_to_evaluation():
    work = Work(Phase.EVALUATION, 200, VALIDATE), Work(Phase.EVALUATION_DATA, 2000, DECODE)
    found = find(adding(*work, when=lambda i: i % 25 == 24))
    only(found, "input_bound", 8 * 2000, phase="evaluation", location="dataset.py:99")


def test_a_loader_that_becomes_slow_is_one_finding():
    (finding,) = find(adding(Work(Phase.DATA, 80, LOAD), when=lambda i: i >= 100))
    assert (finding.phase, finding.location, finding.step) == ("data", "dataset.py:88", 100)
    assert finding.cost_ns == pytest.approx(8000 * MS, rel=0.06)


def test_a_line_in_most_steps_is_a_hot_spot():
    found = find(adding(Work(Phase.OTHER, 40, LOG)))
    only(found, "hot_spot", 40 * WARM_STEPS, phase="other", location="train.py:30", path=None)


def test_a_hot_spot_in_a_scope_has_its_path():
    found = find(adding(Work(Phase.FORWARD, 40, CACHE, ("decoder", "cache"))))
    only(found, "hot_spot", 40 * WARM_STEPS, phase="forward", path=("decoder", "cache"))


def test_a_cheap_line_is_no_hot_spot():
    assert find(adding(Work(Phase.OTHER, 4, LOG))) == []


def test_a_regular_slow_save_is_a_stall():
    found = find(adding(Work(Phase.CHECKPOINT, 1000, SAVE), when=lambda i: i % 40 == 39))
    finding = only(found, "stall", 5000, phase="checkpoint", location="train.py:40", step=39)
    assert finding.text.startswith("5 steps stalled")


def test_a_quick_save_is_no_stall():
    assert find(adding(Work(Phase.CHECKPOINT, 120, SAVE), when=lambda i: i % 40 == 39)) == []


def test_a_library_is_blamed_where_the_user_has_no_line():
    found = find(adding(Work(Phase.CHECKPOINT, 4000, WRITE), when=lambda i: i == 70))
    only(found, "stall", 4000, location="/lib/torch/serialization.py:900", step=70)


def test_a_slow_request_shows_its_args():
    job = Job(has_step_scope=True)
    for i in range(STEPS):
        job.request(in_order([*healthy(), Work(Phase.OTHER, 5000 * (i == 70), LOG)]), f"user={i}")
    finding = only(findings_of(job), "stall", 5000, step=70)
    assert "(user=70)" in finding.text


def test_a_rare_slow_batch_is_a_stall_and_not_input_bound():
    found = find(adding(Work(Phase.DATA, 3000, DECODE), when=lambda i: i % 60 == 59))
    only(found, "stall", 9000, phase="data", location="dataset.py:99", step=59)


def test_a_sudden_slowdown_is_dated():
    work = Work(Phase.FORWARD, 60, CACHE, ("decoder", "cache"))
    finding = only(
        find(adding(work, when=lambda i: i >= 120)),
        "slowdown",
        60 * 80,
        phase="forward",
        path=("decoder", "cache"),
        location="model.py:50",
        step=120,
    )
    assert "steadily" not in finding.text


@pytest.mark.parametrize("first", [0, 80])
def test_a_gradual_slowdown_is_dated(first):
    found = find(lambda i: [*healthy(), Work(Phase.OTHER, max(i - first, 0), LOG)])
    finding = only(found, "slowdown", sum(range(STEPS - first)), location="train.py:30")
    assert finding.step == pytest.approx(first, abs=5)
    assert "steadily" in finding.text


@pytest.mark.parametrize(("cold_ms", "slower_from"), [(200, 900), (0, 8)])
def test_an_early_slowdown_is_found_once_the_windows_have_merged(cold_ms, slower_from):
    def work_of(i):
        return [*healthy(), Work(Phase.OTHER, cold_ms if i < 8 else 200 * (i >= slower_from), LOG)]

    found = [each for each in find(work_of, steps=20_000) if each.kind == "slowdown"]
    assert [each.step for each in found] == [pytest.approx(slower_from, abs=128)]


def test_an_excess_spread_over_layers_blames_their_parent():
    work = [computing(Phase.FORWARD, 3, MATMUL, layer) for layer in LAYERS]

    def work_of(i):
        data, forward, *rest = healthy()
        return [data, *([forward] if i < 100 else [each._replace(ms=4.5) for each in work]), *rest]

    only(find(work_of), "slowdown", 6000, path=("decoder",))


def test_a_job_that_becomes_faster_has_no_slowdown():
    assert find(lambda i: healthy(1 if i < 100 else 0.7)) == []


@pytest.mark.parametrize(("every", "first"), [(1, 0), (1, 100), (20, 100)])
def test_garbage_collection_is_one_finding(every, first):
    when = range(first, STEPS, every)
    found = find(adding(Work(Phase.GC, 50 * every, LOG), when=when.__contains__))
    cost_ms = 50 * every * sum(i >= WARM_UP for i in when)
    only(found, "gc", cost_ms, phase="gc", location="train.py:30", step=first)


def test_a_little_garbage_collection_is_no_fault():
    assert find(adding(Work(Phase.GC, 150, LOG), when=lambda i: i % 50 == 49)) == []


def test_compiling_again_and_again_is_one_finding():
    work = Work(Phase.COMPILE, 2000, MATMUL), Work(Phase.FORWARD, 400, CACHE)
    found = find(adding(*work, when=lambda i: i % 30 == 29))
    only(found, "recompiles", 6 * 2000, phase="compile", location="model.py:10", step=29)


def test_compiling_for_a_second_shape_is_no_fault():
    assert find(adding(Work(Phase.COMPILE, 5000, MATMUL), when=lambda i: i in (0, 50, 99))) == []


@pytest.mark.parametrize(("cpus", "words"), [(0, "free CPU"), (1, "quota"), (16, "quota")])
def test_cpu_contention_explains_the_slowdown_that_it_causes(cpus, words):
    found = find(
        lambda i: healthy(3 if i >= 100 else 1),
        queued_ms=lambda i: 200 * (i >= 100),
        throttled_ms=lambda i: cpus * 200 * (i >= 100),
    )
    assert words in only(found, "cpu_contention", 200 * 100, step=100, location=None).text


def test_throttling_that_costs_the_stepping_thread_nothing_is_no_fault():
    assert find(lambda i: healthy(), queued_ms=lambda i: 1, throttled_ms=lambda i: 64) == []


def test_a_brief_wait_for_a_cpu_is_no_fault():
    found = find(lambda i: healthy(16 if i == 70 else 1), queued_ms=lambda i: 1500 * (i == 70))
    assert found == []


def test_a_hang_says_where_and_for_how_long():
    job = stuck(training(adding()), 60, Phase.OTHER, LOG)
    only(findings_of(job), "hang", 60_000, phase="other", location="train.py:30", step=STEPS)
    job.stop()
    only(findings_of(job), "slow_shutdown", 60_000, location="train.py:30")


def test_a_hang_in_data_leads_to_the_worker():
    job = stuck(training(adding()), 60, Phase.DATA, WAIT)
    job.add_worker()
    only(findings_of(stuck(job, 80, Phase.OTHER, DECODE)), "hang", 60_000, location="dataset.py:99")


@pytest.mark.parametrize(
    ("seconds", "phase", "work_of", "steps"),
    [
        pytest.param(2, Phase.OTHER, adding(), STEPS, id="brief"),
        pytest.param(60, Phase.FORWARD, adding(), 0, id="first step"),
        pytest.param(60, Phase.COMPILE, adding(), STEPS, id="compiling"),
        pytest.param(60, Phase.CHECKPOINT, adding(), STEPS, id="first save"),
        pytest.param(60, Phase.FORWARD, lambda _: healthy(300), STEPS, id="long steps"),
    ],
)
def test_a_pause_with_a_reason_is_no_hang(seconds, phase, work_of, steps):
    assert "hang" not in kinds(findings_of(stuck(training(work_of, steps), seconds, phase, LOG)))


@pytest.mark.parametrize("first", [0, 80])
def test_a_leak_is_memory_growth(first):
    found = find(adding(), rss_mib=lambda i: 500 + 2 * max(i - first, 0))
    finding = only(found, "memory_growth", None, location=None, phase=None)
    assert finding.step == pytest.approx(first, abs=STEPS / 10)
    assert "2.0 MiB a step" in finding.text


@pytest.mark.parametrize(
    "rss_mib",
    [
        pytest.param(lambda i: 500 + 10 * min(i, 80), id="a cache that fills"),
        pytest.param(lambda i: 500 + 20 * (i % 25), id="freed again"),
        pytest.param(lambda i: 500 + 900 * (i > 150), id="one allocation"),
        pytest.param(lambda i: 500 + i / 20, id="slight"),
        pytest.param(nothing, id="not measured"),
    ],
)
def test_other_growth_is_no_leak(rss_mib):
    assert find(adding(), rss_mib=rss_mib) == []


def test_separate_causes_give_a_finding_each():
    def work_of(i):
        saves = [Work(Phase.CHECKPOINT, 2000, SAVE)] * (i % 40 == 39)
        return [*healthy(), Work(Phase.DATA, 80, LOAD), Work(Phase.OTHER, 60, LOG), *saves]

    kinds = sorted(finding.kind for finding in find(work_of, rss_mib=lambda i: 500 + i))
    assert kinds == ["hot_spot", "input_bound", "memory_growth", "stall"]


@pytest.mark.parametrize(
    "work_of",
    [
        pytest.param(adding(Work(Phase.DATA, 900, LOAD)), id="input_bound"),
        pytest.param(adding(Work(Phase.OTHER, 900, LOG)), id="hot_spot"),
        pytest.param(adding(Work(Phase.GC, 900, LOG)), id="gc"),
        pytest.param(adding(Work(Phase.COMPILE, 900, MATMUL)), id="recompiles"),
        pytest.param(adding(Work(Phase.OTHER, 9000, LOG), when=lambda i: i % 20 == 19), id="stall"),
        pytest.param(adding(Work(Phase.OTHER, 900, LOG), when=lambda i: i > 99), id="slowdown"),
    ],
)
def test_overlapping_steps_never_cost_more_than_the_wall_time(work_of):
    def run_with(overlap):
        job = Job(has_step_scope=True)
        work = [in_order(work_of(i)) for i in range(STEPS)]
        for pieces in work:
            for _ in range(overlap):
                job.request(pieces, early_ms=sum(each.ms for each in pieces) * bool(_))
        job.stop()
        return run_of(job)

    alone, overlapping = run_with(1), run_with(4)
    assert overlapping.stages() == pytest.approx(alone.stages(), abs=MS)
    assert kinds(overlapping.findings()) == kinds(alone.findings()) != []
    assert overlapping.findings()[0].cost_ns == pytest.approx(alone.findings()[0].cost_ns, rel=0.02)


def on_a_device(phase, stack, more=lambda _: 0):
    """The host only launches, and spends the rest of each step in `phase`."""

    def work_of(i):
        launches = [
            each._replace(ms=each.ms / 20, device_ms=each.ms + more(i) * (each.stack == BACKWARD))
            for each in healthy()
        ]
        return [*launches, Work(phase, 94 + more(i - 1), stack)]

    return find(work_of, job=Job(has_device=True))


def test_the_line_that_waits_for_a_device_is_no_hot_spot():
    only(find(lambda _: [*healthy(0.05), Work(Phase.OTHER, 95, LOG)]), "hot_spot", 95 * WARM_STEPS)
    assert on_a_device(Phase.OTHER, LOG) == []


def test_a_wait_for_data_that_the_device_does_not_feel_is_no_fault():
    assert on_a_device(Phase.DATA, LOAD) == []


def test_a_slowdown_on_the_device_is_in_its_phase():
    found = on_a_device(Phase.OTHER, LOG, more=lambda i: 80 * (i >= 100))
    only(found, "slowdown", 8000, phase="backward", location=None, step=100)


def kinds(findings):
    return sorted(finding.kind for finding in findings)


def test_a_stall_in_data_names_its_own_line_and_not_the_usual_one():
    findings = find(adding(Work(Phase.DATA, 1500, DECODE), when=lambda i: i == 90))
    only(findings, "stall", 1500, location="dataset.py:99", step=90)


def test_a_few_long_waits_for_workers_are_a_stall():
    work_of = adding(Work(Phase.DATA, 3000, WAIT), when=lambda i: i in (90, 150))
    only(find(work_of, worker=[Work(Phase.OTHER, 1, LOAD)]), "stall", 6000, phase="data", step=90)


def test_the_slow_metrics_of_an_evaluation_are_a_hot_spot_and_no_stall():
    evaluation = Work(Phase.EVALUATION, 500, VALIDATE), Work(Phase.OTHER, 800, LOG)
    found = find(adding(*evaluation, when=lambda i: i % 40 == 39))
    only(found, "hot_spot", 5 * 800, location="train.py:30")


def test_earlier_contention_hides_no_slowdown():
    work_of = adding(Work(Phase.OTHER, 40, LOG), when=lambda i: i >= 100)
    assert kinds(find(work_of, queued_ms=lambda _: 30)) == ["cpu_contention", "slowdown"]


def test_a_stall_stands_beside_a_slowdown_or_a_hot_spot_in_its_phase():
    def work_of(first):
        stall = Work(Phase.OTHER, 2000, SAVE if first else LOG)
        return lambda i: (
            healthy() + [Work(Phase.OTHER, 40, LOG)] * (i >= first) + [stall] * (i == 50)
        )

    assert kinds(find(work_of(100))) == ["slowdown", "stall"]
    assert kinds(find(work_of(0))) == ["hot_spot", "stall"]


def test_a_line_that_grows_is_one_finding():
    found = find(lambda i: [*healthy(), Work(Phase.OTHER, 40 + 2 * i, LOG)])
    assert kinds(found) == ["slowdown"]


def test_a_cold_shard_is_a_stall_beside_a_slow_loader():
    def work_of(i):
        return [*healthy(), Work(Phase.DATA, 30, LOAD), Work(Phase.DATA, 3000 * (i == 90), DECODE)]

    found = [(each.kind, each.location, each.step) for each in find(work_of)]
    assert found == [("input_bound", "dataset.py:88", 0), ("stall", "dataset.py:99", 90)]


@pytest.mark.parametrize(
    ("ms", "when"), [(200, lambda _: True), (200, lambda i: i % 4), (45, lambda i: i % 2)]
)
def test_saving_in_too_many_steps_for_a_stall_is_a_hot_spot(ms, when):
    found = find(adding(Work(Phase.CHECKPOINT, ms, SAVE), when=when))
    cost_ms = ms * sum(bool(when(i)) for i in range(WARM_UP, STEPS))
    finding = only(found, "hot_spot", cost_ms, phase="checkpoint", location="train.py:40")
    assert "Save less often" in finding.advice


@pytest.mark.parametrize("ms", [45, 80, 300])
def test_a_stretch_of_slow_steps_is_one_stall(ms):
    found = find(adding(Work(Phase.OTHER, ms, LOG), when=range(60, 120).__contains__))
    assert [(each.kind, each.location, each.step) for each in found] == [
        ("stall", "train.py:30", 60)
    ]
    assert found[0].cost_ns == pytest.approx(60 * ms * MS, rel=0.15)


def two_stalls(first, second):
    """Each argument is a piece of work, and the steps that have it."""
    return lambda i: healthy() + [work for work, steps in (first, second) if i in steps]


@pytest.mark.parametrize(("ms", "steps"), [(4000, [77]), (900, range(7, STEPS, 40))])
def test_stalls_on_different_lines_are_different_findings(ms, steps):
    regular = Work(Phase.OTHER, 300, LOG), range(9, STEPS, 10)
    found = find(two_stalls(regular, (Work(Phase.OTHER, ms, SAVE), steps)))
    assert {each.location: (each.step, round(each.cost_ns / MS)) for each in found} == {
        "train.py:30": (9, 20 * 300),
        "train.py:40": (steps[0], len(steps) * ms),
    }


def test_stalls_that_are_too_short_for_an_old_runs_samples_are_not_told_apart_by_line():
    logs = Work(Phase.OTHER, 400, LOG), range(699, 1499, 10)
    saves = Work(Phase.OTHER, 1000, SAVE), range(707, 1500, 20)
    (found,) = findings_of(training(two_stalls(logs, saves), 1500))
    assert (found.kind, round(found.cost_ns / MS)) == ("stall", 80 * 400 + 40 * 1000)


def test_a_long_stall_hides_no_short_ones_on_its_line():
    def work_of(i):
        return [*healthy(0.3), Work(Phase.OTHER, 2000 if i == 77 else 70 * (i % 4 == 3), LOG)]

    found = find(work_of)
    only(found, "stall", 50 * 70 + 2000, location="train.py:30", step=3)


def test_a_line_with_under_half_of_a_stall_is_not_called_most_of_it():
    work = [Work(Phase.OTHER, ms, frame) for ms, frame in ((800, LOG), (600, SAVE), (600, CACHE))]
    finding = only(find(adding(*work, when=lambda i: i == 70)), "stall", 2000)
    assert "partly at train.py:30" in finding.text


def test_operators_that_are_new_to_their_phase_are_a_slowdown_however_small():
    work_of = adding(computing(Phase.OTHER, 30, LOG), when=lambda i: i >= 100)
    only(find(work_of), "slowdown", 3000, location="train.py:30", step=100)
