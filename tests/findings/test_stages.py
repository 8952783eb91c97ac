"""All of a process's time, in jobs of any kind and length, on a fake clock."""

import itertools
import random

import pytest

from played import MS, WAITING, Job, Work
from recscope._reading.phases import Phase
from training import (
    CACHE,
    DECODE,
    IMPORT,
    LOAD,
    LOG,
    MATMUL,
    SAVE,
    VALIDATE,
    WAIT,
    adding,
    at,
    computing,
    findings_of,
    healthy,
    in_order,
    run_of,
    training,
)

PREPARE = at("prepare.py", 31, "tokenize")
UPLOAD = at("train.py", 70, "upload")
REQUEST = Work(Phase.OTHER, 50, at("serve.py", 9, "serve"), activity=WAITING, waits_for_work=True)


def summary(findings):
    return [(each.kind, each.location, round(each.cost_ns / MS, -2)) for each in findings]


def in_ms(stages):
    return {name: round(ns / MS) for name, ns in stages.items()}


def test_the_stages_add_up_and_each_end_has_its_line():
    job = Job()
    job.spend(Work(Phase.OTHER, 5000, PREPARE))
    training(adding(), job=job)
    job.spend(Work(Phase.OTHER, 4000, UPLOAD, activity=WAITING))
    job.stop()
    run = run_of(job)
    assert in_ms(run.stages()) == {"startup": 5000, "steps": 20_000, "idle": 0, "shutdown": 4000}
    assert summary(run.findings()) == [
        ("slow_start", "prepare.py:31", 5000),
        ("slow_shutdown", "train.py:70", 4000),
    ]
    assert "(17%)" in run.findings()[0].text
    assert [(x.location, x.phase, x.ns // MS) for x in run.lines()[:4]] == [
        ("train.py:20", "backward", 11_600),
        ("model.py:10", "forward", 6000),
        ("prepare.py:31", "startup", 5000),
        ("train.py:70", "shutdown", 4000),
    ]


@pytest.mark.parametrize(("ms", "steps"), [(800, 10), (1900, 200)])
def test_a_start_of_under_a_second_or_a_tenth_is_no_finding(ms, steps):
    job = Job()
    job.spend(Work(Phase.OTHER, ms, PREPARE))
    training(adding(), steps, job=job).stop()
    assert findings_of(job) == []


def test_preparations_after_a_first_call_are_a_slow_start():
    job = Job()
    job.run([computing(Phase.FORWARD, 30, MATMUL), Work(Phase.OTHER, 6000, PREPARE)])
    training(adding(), job=job).stop()
    assert summary(findings_of(job)) == [("slow_start", "prepare.py:31", 6000)]
    assert in_ms(run_of(job).stages())["startup"] == 6000


def test_a_stall_that_also_follows_the_last_step_is_one_finding():
    upload = Work(Phase.OTHER, 3000, UPLOAD)
    job = training(adding(upload, when=lambda i: i % 50 == 49))
    job.spend(upload)
    job.stop()
    assert summary(findings_of(job)) == [("stall", "train.py:70", 15_000)]


def test_a_last_evaluation_is_no_slow_shutdown():
    job = training(adding())
    for _ in range(50):
        job.run([Work(Phase.EVALUATION_DATA, 1, LOAD), computing(Phase.EVALUATION, 99, VALIDATE)])
    job.stop()
    assert findings_of(job) == []


@pytest.mark.parametrize("steps", [0, 20])
def test_compiling_for_most_of_the_run_is_named_even_after_a_kill(steps):
    job = training(adding(), steps)
    job.begin(Phase.FORWARD)
    job.begin(Phase.COMPILE)
    job.spend(Work(Phase.COMPILE, 90_000, MATMUL))
    job.beat()
    assert summary(findings_of(job)) == [("compiling", "model.py:10", 90_000)]


def test_collections_before_the_first_step_are_named():
    job = Job()
    job.run([Work(Phase.GC, 8000, PREPARE)])
    training(adding(), job=job).stop()
    (finding,) = findings_of(job)
    assert finding.text.startswith("Garbage collection before the first step cost 8.00 s")


@pytest.mark.parametrize(("line", "kind"), [(4, "hang"), (5, "slow_shutdown")])
def test_work_after_the_loop_is_no_hang(tmp_path, line, kind):
    file = tmp_path / "job.py"
    file.write_text(
        "for i in range(200):\n    train()\n    if i == 199:\n        wait()\nupload()\n"
    )
    stack = ((file, "<module>", 2),)
    job = training(lambda _: [each._replace(stack=stack + MATMUL[1:]) for each in healthy()])
    job.spend(Work(Phase.OTHER, 60_000, ((file, "<module>", line),), activity=WAITING))
    job.beat()
    assert summary(findings_of(job)) == [(kind, f"{file}:{line}", 60_000)]


def serving(more, steps=200):
    job = Job()
    for i in range(steps):
        job.run([REQUEST, *more(i), computing(Phase.FORWARD, 20, MATMUL)], trains=False)
        job.beat()
    job.spend(REQUEST._replace(ms=3_600_000))
    job.beat()
    return job


def test_a_server_that_waits_is_idle_and_healthy():
    run = run_of(serving(lambda _: []))
    assert in_ms(run.stages()) == {"startup": 0, "steps": 4000, "idle": 3_610_000, "shutdown": 0}
    assert run.findings() == []
    assert [line.location for line in run.lines()] == ["model.py:10"]


@pytest.mark.parametrize(
    ("more", "kind", "cost_ms"),
    [
        (lambda _: [Work(Phase.OTHER, 30, LOG)], "hot_spot", 5900),
        (lambda i: [Work(Phase.OTHER, 900, LOG)] * (i % 50 == 49), "stall", 3600),
        (lambda i: [Work(Phase.OTHER, 30, LOG)] * (i >= 100), "slowdown", 3000),
        (lambda i: [Work(Phase.GC, 300, LOG)] * (i % 20 == 19), "gc", 3000),
    ],
)
def test_the_faults_of_a_server_are_found(more, kind, cost_ms):
    assert summary(findings_of(serving(more))) == [(kind, "train.py:30", cost_ms)]


@pytest.mark.parametrize("steps", [200, 5000])
def test_a_rollout_is_no_stall(steps):
    job = Job()
    for i in range(steps):
        for _ in range(40 * (i % 16 == 0)):
            job.run([computing(Phase.FORWARD, 300, CACHE), Work(Phase.OTHER, 1, LOG)], trains=False)
        job.run(healthy()[1:])
    job.stop()
    assert findings_of(job) == []


def generating(call_of, steps=400):
    job = Job()
    for i in range(steps):
        job.run([call_of(i)], trains=False)
    job.stop()
    return [each.kind for each in findings_of(job)]


@pytest.mark.parametrize(("tokens", "kinds"), [(200, []), (1, ["stall"])])
def test_a_prompt_is_no_stall_among_its_tokens(tokens, kinds):
    token = computing(Phase.FORWARD, 20, MATMUL)
    assert generating(lambda i: token if i % 20 else token._replace(ms=400, tokens=tokens)) == kinds


@pytest.mark.parametrize(("period", "kinds"), [(100, []), (130, []), (400, ["slowdown"])])
def test_steps_that_become_quick_again_have_no_slowdown(period, kinds):
    found = generating(lambda i: computing(Phase.FORWARD, 20 + 40 * (i % period) / period, MATMUL))
    assert [kind for kind in found if kind == "slowdown"] == kinds


def test_steps_that_end_in_hindsight_keep_their_scopes():
    job = Job()
    for i in range(40):
        slow = [Work(Phase.OTHER, 900, LOG, ("decode",))] * (i == 20)
        job.run([*slow, computing(Phase.FORWARD, 5, MATMUL)], trains=False)
    job.stop()
    assert [(x.kind, x.step, x.path) for x in findings_of(job)] == [("stall", 20, ("decode",))]


def test_a_job_that_is_killed_in_its_first_step_has_the_line():
    job = Job()
    job.run([computing(Phase.FORWARD, 30, MATMUL), Work(Phase.OTHER, 6000, PREPARE)])
    job.beat()
    run = run_of(job)
    assert summary(run.findings()) == [("slow_start", "prepare.py:31", 6000)]
    assert run.stages()["steps"] == 0


def test_a_job_may_serve_once_it_has_trained():
    job = training(adding())
    job.spend(REQUEST._replace(ms=60_000))
    job.stop()
    run = run_of(job)
    assert (run.findings(), in_ms(run.stages())["idle"]) == ([], 60_000)


@pytest.mark.parametrize(("ms", "steps"), [(0.5, 20_000), (900, 6)])
def test_a_line_with_most_of_the_time_is_named_however_short_or_few_the_steps(ms, steps):
    job = training(lambda _: [*healthy(ms / 2000), Work(Phase.OTHER, ms, LOG)], steps)
    assert [(x.kind, x.location) for x in findings_of(job)] == [("hot_spot", "train.py:30")]


def test_a_second_stage_with_another_model_is_no_slowdown():
    def stage(model):
        def work_of(i):
            data, *passes = healthy(1 if i < 100 else 5, 1 if i < 100 else model)
            return [data._replace(ms=2), *passes]

        job = training(work_of)
        job.stop()
        return [each.kind for each in findings_of(job)]

    assert (stage(model=2), stage(model=1)) == ([], ["slowdown"])


def made_at_random(seed):
    """Return the work of each step, and the findings that it should have, with their shares."""
    chance = random.Random(seed)
    faults = {
        ("stall", "train.py:70"): (Work(Phase.OTHER, 0, UPLOAD, activity=WAITING), 23),
        ("stall", "model.py:50"): (Work(Phase.OTHER, 0, CACHE), 29),
        ("stall", "train.py:40"): (Work(Phase.CHECKPOINT, 0, SAVE), 31),
        ("hot_spot", "train.py:30"): (Work(Phase.OTHER, 0, LOG), 1),
        ("gc", "train.py:15"): (Work(Phase.GC, 0, WAIT), 7),
        ("input_bound", "dataset.py:99"): (Work(Phase.DATA, 0, DECODE), 1),
    }
    chosen = {key: faults[key] for key in chance.sample(sorted(faults), chance.randint(1, 3))}
    a_step_ms = {key: chance.uniform(70, 110) for key in chosen}
    evaluation = [computing(Phase.EVALUATION, chance.uniform(200, 2000), VALIDATE)]
    period = chance.choice([19, 37])

    def work_of(i):
        work = healthy(chance.uniform(0.9, 1.1) * (2 if chance.random() < 0.01 else 1))
        work += evaluation * (i % period == period - 1)
        for key, (each, every) in chosen.items():
            work += [each._replace(ms=a_step_ms[key] * every)] * (i % every == every // 2)
        return work

    return work_of, a_step_ms


@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        *itertools.product(range(12), [200, 3000]),
        (0, 200_000),
        *(pytest.param(seed, 200_000, marks=pytest.mark.slow) for seed in range(1, 12)),
    ],
)
@pytest.mark.slow
def test_a_fault_that_recurs_has_the_same_finding_at_any_length(seed, steps):
    work_of, a_step_ms = made_at_random(seed)
    job = Job(seed)
    for i in range(steps):
        job.run(in_order(work_of(i)))
    job.stop()
    run = run_of(job)
    costs = {(each.kind, each.location): each.cost_ns / MS / steps for each in run.findings()}
    assert costs == pytest.approx(a_step_ms, rel=0.2)
    assert len(run.findings()) == len(costs)
    assert sum(costs.values()) <= 1.1 * sum(a_step_ms.values()) + 2


def test_a_start_that_is_all_imports_may_wait_for_a_cpu():
    job = Job()
    job.spend(Work(Phase.OTHER, 8000, IMPORT))
    job.beat(queued_ms=4000)
    training(adding(), job=job).stop()
    assert findings_of(job) == []


def test_no_second_is_in_two_findings():
    job = training(adding(Work(Phase.DATA, 900, LOAD)), queued_ms=lambda _: 500)
    job.stop()
    run = run_of(job)
    assert {each.kind for each in run.findings()} == {"cpu_contention", "input_bound"}
    assert sum(each.cost_ns for each in run.findings()) <= 198 * (902 + 98 / 2) * MS
