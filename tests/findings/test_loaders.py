"""Why a loader is slow, and advice that fits its settings and the cores, on a fake clock."""

import pytest

from played import MS, PYTHON, WAITING, Job, Work
from recscope._reading.phases import Phase
from training import (
    DECODE,
    LOAD,
    MATMUL,
    STEPS,
    VALIDATE,
    WAIT,
    adding,
    computing,
    findings_of,
    in_fetch,
    training,
)

START = (*WAIT, ("/lib/torch/utils/data/dataloader.py", "_get_iterator", 400))
LOADER = {"line": ["train.py", 15, "train"], "starts": 1, "workers": 0, "is_persistent": False}
LOADER |= {"batch_size": 8, "batches": STEPS, "is_indexed": True, "collate": "collate"}


def job_with(work_of, cores, threads=1, queued_ms=0, worker=(), **loader):
    job = Job()
    job.note("cores", cores)
    job.note("settings", {"switches": [], "threads": threads, "local_ranks": 1, "reduced_bytes": 0})
    job.note("loader:0", LOADER | loader)
    training(work_of, job=job, queued_ms=lambda _: queued_ms)
    for work in worker:
        job.add_worker()
        job.spend(work)
    return {each.kind: each for each in findings_of(job)}


@pytest.mark.parametrize(
    ("cores", "threads", "activity", "words"),
    [
        (1, 1, PYTHON, "On 1 core, more workers gain little"),
        (1, 1, WAITING, "try num_workers=3,"),
        (2, 1, PYTHON, "try num_workers=2,"),
        (16, 1, PYTHON, "try num_workers=3,"),
        (16, 16, PYTHON, "try num_workers=3 with torch.set_num_threads(13),"),
    ],
)
def test_workers_are_advised_as_far_as_they_help_and_fit(cores, threads, activity, words):
    found = job_with(adding(Work(Phase.DATA, 290, LOAD, activity=activity)), cores, threads)
    assert words in found["input_bound"].advice


def test_workers_for_short_passes_last_and_are_no_more_than_the_batches():
    work_of = adding(Work(Phase.DATA, 2000, LOAD, activity=WAITING))
    found = job_with(work_of, cores=16, batches=4, starts=STEPS // 4)
    assert "try num_workers=4 with persistent_workers=True," in found["input_bound"].advice
    found = job_with(work_of, cores=16, batches=1, starts=STEPS)
    assert "num_workers" not in found["input_bound"].advice


def test_computing_of_workers_that_no_setting_could_hide_is_no_contention():
    def kinds(worker_ms):
        worker = [Work(Phase.OTHER, worker_ms * STEPS, DECODE)] * 4
        return job_with(adding(), cores=2, threads=3, queued_ms=30, worker=worker, workers=4)

    assert "cpu_contention" in kinds(1) and "cpu_contention" not in kinds(15)


def test_threads_give_way_to_workers_only_for_what_that_gains():
    def contention(cores, threads):
        worker = [Work(Phase.OTHER, STEPS, DECODE)] * 4
        found = job_with(adding(), cores, threads, queued_ms=30, worker=worker, workers=4)
        return found.get("cpu_contention")

    assert contention(cores=2, threads=2) is None, "one thread may take twice as long as two"
    free, traded = contention(cores=2, threads=8), contention(cores=64, threads=64)
    assert "try num_workers=1 and torch.set_num_threads(2)." in free.advice
    assert "try torch.set_num_threads(60)." in traded.advice
    assert free.cost_ns == pytest.approx(30 * STEPS * MS, rel=0.1)
    assert 0.8 * free.cost_ns < traded.cost_ns < 0.95 * free.cost_ns


def test_a_slow_row_is_not_made_quick_by_several_calls_of_models():
    calls = [computing(Phase.FORWARD, 1, MATMUL, model=number) for number in range(2, 10)]
    found = job_with(adding(Work(Phase.DATA, 60, LOAD), *calls), cores=8, batch_size=512)
    assert "row by row" not in found["input_bound"].advice


def test_one_summary_never_asks_for_more_workers_and_for_fewer():
    worker = Work(Phase.OTHER, 100 * STEPS, DECODE)
    work_of = adding(Work(Phase.DATA, 200, WAIT))
    found = job_with(work_of, cores=2, threads=3, queued_ms=60, worker=[worker] * 4, workers=4)
    assert "num_workers" not in found["input_bound"].advice
    assert "try num_workers=2 and torch.set_num_threads(2)" in found["cpu_contention"].advice


def test_too_many_threads_in_steps_that_are_known_as_such_only_later():
    job = Job()
    job.note("cores", 2)
    job.note("settings", {"switches": [], "threads": 40, "local_ranks": 1, "reduced_bytes": 0})
    for _ in range(100):
        job.beat(queued_ms=12)
        job.run([computing(Phase.FORWARD, 19, MATMUL)], trains=False)
    job.stop()
    (finding,) = findings_of(job)
    assert "40 threads for 2 cores: try torch.set_num_threads(2)" in finding.advice
    assert finding.cost_ns == pytest.approx(98 * 12 * MS, rel=0.05)


@pytest.mark.parametrize(("batches", "is_a_leak"), [(300, False), (30_000, True)])
def test_the_results_of_one_pass_are_no_leak_if_they_stay_small(batches, is_a_leak):
    job = Job()
    job.note("loader:0", LOADER | {"batches": batches})
    for step in range(300):
        job.beat(rss_bytes=(500 + step) << 20)
        job.run([Work(Phase.DATA, 1, LOAD), computing(Phase.FORWARD, 50, MATMUL)], trains=False)
    job.stop()
    assert [each.kind for each in findings_of(job)] == ["memory_growth"] * is_a_leak


def test_workers_that_start_again_are_named_and_not_multiplied():
    work_of = adding(Work(Phase.DATA, 500, START), when=lambda i: i % 10 == 5)
    worker = Work(Phase.OTHER, 100, DECODE)
    found = job_with(work_of, cores=8, worker=[worker], workers=2, starts=20)
    assert list(found) == ["worker_restarts"]
    finding = found["worker_restarts"]
    assert finding.location == "train.py:15" and "persistent_workers=True" in finding.advice
    assert finding.cost_ns == pytest.approx(20 * 500 * MS, rel=0.05)


def test_persistent_workers_are_not_advised_again():
    work_of = adding(Work(Phase.DATA, 500, WAIT), when=lambda i: i % 10 == 5)
    found = job_with(work_of, cores=8, workers=2, is_persistent=True)
    assert found and not any("persistent" in each.advice for each in found.values())


def test_rows_and_collating():
    rows = job_with(adding(Work(Phase.DATA, 60, LOAD)), cores=8, batch_size=4096)
    assert "row by row" in rows["input_bound"].advice
    collating = job_with(adding(Work(Phase.DATA, 60, in_fetch(7, "collate"))), cores=8)
    assert "collating" in collating["input_bound"].advice


def test_the_waits_of_training_and_of_evaluation_add_up():
    def work_of(i):
        evaluation = [
            Work(Phase.EVALUATION, 10, VALIDATE),
            Work(Phase.EVALUATION_DATA, 250, DECODE),
        ]
        return adding(Work(Phase.DATA, 12, LOAD))(i) + evaluation * (i % 20 == 19)

    assert "input_bound" in job_with(work_of, cores=8)


def test_the_collections_that_a_loader_causes_count_toward_its_finding():
    rows = (*LOAD[:-1], ("/lib/torch/utils/data/dataset.py", "__getitem__", 206))

    def kinds(collecting):
        work_of = adding(Work(Phase.DATA, 32, rows), Work(Phase.GC, 20, collecting))
        return list(job_with(work_of, cores=8, batch_size=4096))

    assert kinds(rows) == ["input_bound", "gc"]
    assert kinds(VALIDATE) == ["gc"]
