"""Steps, phases and stack samples of small real jobs.

A busy machine makes anything take longer, so times are only held to the least that a sleep takes.
"""

import asyncio
import collections
import gc
import inspect
import io
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import commands
import recscope
from recordings import MS, counts, pause
from support import run_python

PHASES = {
    *("data", "forward", "backward", "optimizer", "communication"),
    *("checkpoint", "evaluation", "compile", "gc", "other"),
}


class Job:
    def __init__(self):
        self.model = torch.nn.Linear(4, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.batch = torch.ones(2, 4)

    def backward(self):
        loss = self.model(self.batch).square().mean()
        loss.backward()
        return loss

    def step(self):
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class SlowDataset(Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.ones(4)


SLOW_LINE = f"{__file__}:{inspect.getsourcelines(SlowDataset.__getitem__)[1] + 1}"


@pytest.fixture
def job():
    return Job()


def steps_of(directory, count):
    """Return the steps, having checked what holds for those of every job."""
    run = recscope.load(directory)
    steps, history = run.steps(), run.history()
    assert [step.index for step in steps] == list(range(count))
    assert all(row.phases.keys() == PHASES for row in (*steps, *history))
    assert sum(window.steps for window in history) == count
    # The history and the recent steps are stored separately, and the latter are rounded.
    for phase in PHASES:
        totals = [sum(row.phases[phase] for row in rows) for rows in (history, steps)]
        assert totals[0] == pytest.approx(totals[1], rel=1e-3, abs=100 * count), phase
    return steps


def having(steps, phase):
    return [step.index for step in steps if step.phases[phase]]


def finding_of(directory, kind):
    """A busy machine may add findings of other kinds."""
    findings = recscope.load(directory).findings()
    found = [finding for finding in findings if finding.kind == kind]
    assert len(found) == 1, findings
    return found[0]


def our_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text().strip())
        except OSError:  # The thread has ended.
            continue
    return [name for name in names if name.startswith("recscope")]


def test_a_plain_loop(tmp_path, job):
    job.model.register_forward_hook(lambda *_: time.sleep(0.003))
    job.model.weight.register_hook(lambda _: time.sleep(0.004))
    job.optimizer.register_step_pre_hook(lambda *_: time.sleep(0.002))
    with recscope.record(tmp_path):
        for _ in range(6):
            job.step()
            time.sleep(0.001)
    steps = steps_of(tmp_path, 6)
    for before, step in itertools.pairwise(steps):
        assert step.start_ns == pytest.approx(before.start_ns + before.duration_ns, abs=1000)
        for phase, ms in (("forward", 3), ("backward", 4), ("optimizer", 2)):
            assert step.phases[phase] >= 0.95 * ms * MS, phase
        assert step.device_phases is None
    assert sum(step.phases["other"] for step in steps) >= 0.95 * 5 * MS
    assert not {"forward", "backward", "step"} & counts(tmp_path).keys()


def test_accumulated_batches_belong_to_one_step(tmp_path, job):
    job.model.register_forward_hook(lambda *_: time.sleep(0.002))
    with recscope.record(tmp_path):
        for _ in range(4):
            job.backward()
            job.backward()
            job.step()
    assert min(step.phases["forward"] for step in steps_of(tmp_path, 4)) >= 0.95 * 6 * MS


def test_two_optimizers_after_one_backward_pass_make_one_step(tmp_path, job):
    optimizers = [torch.optim.SGD([parameter], lr=0.01) for parameter in job.model.parameters()]
    with recscope.record(tmp_path):
        for _ in range(6):
            job.backward()
            for optimizer in optimizers:
                optimizer.step()
    steps_of(tmp_path, 6)


def test_two_models_that_take_turns_make_one_step(tmp_path):
    jobs = Job(), Job()
    with recscope.record(tmp_path):
        for _ in range(6):
            for job in jobs:
                job.step()
    steps_of(tmp_path, 6)


def test_the_passes_in_a_closure_are_not_the_optimizers_time(tmp_path, job):
    job.model.register_forward_hook(lambda *_: time.sleep(0.002))
    optimizer = torch.optim.LBFGS(job.model.parameters(), lr=0.01, max_iter=3)

    def closure():
        optimizer.zero_grad()
        return job.backward()

    with recscope.record(tmp_path):
        for _ in range(4):
            optimizer.step(closure)
    steps = steps_of(tmp_path, 4)
    assert min(step.phases["forward"] for step in steps) >= 0.95 * 2 * MS
    assert having(steps, "backward") == having(steps, "optimizer") == [0, 1, 2, 3]
    assert having(steps, "evaluation") == []


def test_a_step_that_a_scaler_skips_is_a_step(tmp_path, job):
    scaler, updates = torch.amp.GradScaler("cpu"), []
    job.optimizer.register_step_post_hook(lambda *_: updates.append(None))
    with recscope.record(tmp_path):
        for i in range(6):
            job.optimizer.zero_grad()
            loss = job.model(job.batch).sum() * (float("inf") if i in (0, 3) else 1)
            scaler.scale(loss).backward()
            scaler.step(job.optimizer)
            scaler.update()
    assert len(updates) == 4
    assert having(steps_of(tmp_path, 6), "backward") == list(range(6))


def test_a_compiled_optimizer_ends_steps_of_several_batches(tmp_path, job):
    torch.compiler.reset()
    job.model.register_forward_hook(lambda *_: time.sleep(0.002))
    job.optimizer.step = torch.compile(job.optimizer.step, backend="eager")
    with recscope.record(tmp_path):
        for _ in range(6):
            job.backward()
            job.backward()
            job.step()
    steps = steps_of(tmp_path, 6)
    assert having(steps, "optimizer") == list(range(6))
    assert min(step.phases["forward"] for step in steps) >= 0.95 * 6 * MS


def test_a_compiled_model(tmp_path, job):
    torch.compiler.reset()
    job.model = torch.compile(job.model, backend="eager")
    with recscope.record(tmp_path):
        for _ in range(6):
            job.step()
    steps = steps_of(tmp_path, 6)
    assert having(steps, "compile")[0] == 0
    assert having(steps[2:], "compile") == []
    for phase in ("forward", "backward", "optimizer"):
        assert having(steps, phase) == list(range(6)), phase


def test_steps_that_are_ended_by_hand(tmp_path, job):
    recscope.step()  # Nothing records yet.
    with recscope.record(tmp_path):
        time.sleep(0.002)
        recscope.step()
        for _ in range(3):
            job.step()
            job.step()
            time.sleep(0.002)
            recscope.step()
    assert min(step.duration_ns for step in steps_of(tmp_path, 4)) >= 0.95 * 2 * MS


def serve_in_threads(at_once, rounds):
    barrier = threading.Barrier(at_once, timeout=120)

    def serve(_):
        for _ in range(rounds):
            with recscope.record_function("request"):
                barrier.wait()
                pause("work", 30)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(serve, range(at_once)))


def serve_in_tasks(at_once, rounds):
    async def serve():
        for _ in range(rounds):
            with recscope.record_function("request"):
                await asyncio.sleep(0.03)

    async def main():
        await asyncio.gather(*(serve() for _ in range(at_once)))

    asyncio.run(main())


@pytest.mark.parametrize("serve", [serve_in_threads, serve_in_tasks])
def test_a_scope_as_the_step_may_overlap_others(tmp_path, job, serve):
    start = time.monotonic_ns()
    with recscope.record(tmp_path, step="request"):
        job.step()  # Neither an optimizer nor recscope.step() ends a step now.
        recscope.step()
        serve(at_once=4, rounds=15)
    wall_ns = time.monotonic_ns() - start
    steps = sorted(steps_of(tmp_path, 60), key=lambda step: step.start_ns)
    assert min(step.duration_ns for step in steps) >= 0.95 * 30 * MS
    assert steps[1].start_ns < steps[0].start_ns + steps[0].duration_ns
    # Four at a time, so their durations add up to more than the time that has passed.
    assert 0.95 * 15 * 30 * MS <= recscope.load(tmp_path).stages()["steps"] <= wall_ns
    assert wall_ns < sum(step.duration_ns for step in steps)


def test_a_job_with_no_steps_has_its_table_and_samples(tmp_path):
    def dawdle():
        pause("idle", 50)
        run = recscope.load(tmp_path / "run")
        run.export_html(tmp_path / "page.html")
        return '"pause"' in (tmp_path / "page.html").read_text()

    with recscope.record(tmp_path / "run"):
        commands.wait_for(dawdle, 30)
    run = recscope.load(tmp_path / "run")
    assert run.steps() == run.history() == run.findings() == []
    assert "idle" in run.table()


def test_evaluating_saving_and_collecting_are_phases_of_their_own(tmp_path, job):
    class SlowToSave:
        def __reduce__(self):
            time.sleep(0.01)
            return int, ()

    with recscope.record(tmp_path / "run"):
        for i in range(9):
            job.backward()
            if i == 2:
                with torch.no_grad(), job.model.register_forward_hook(lambda *_: time.sleep(0.01)):
                    job.model.eval()(job.batch)
                job.model.train()
            elif i == 4:
                torch.save(SlowToSave(), tmp_path / "saved.pt")
            elif i == 6:
                gc.collect()
            job.step()
    steps = steps_of(tmp_path / "run", 9)
    assert having(steps, "evaluation") == [2]
    assert having(steps, "checkpoint") == [4]
    assert 6 in having(steps, "gc")
    assert min(steps[2].phases["evaluation"], steps[4].phases["checkpoint"]) >= 0.95 * 10 * MS


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_loader_leads_to_its_line(tmp_path, job, workers):
    context = "fork" if workers else None
    with recscope.record(tmp_path):
        for _ in DataLoader(SlowDataset(30), num_workers=workers, multiprocessing_context=context):
            job.step()
    assert having(steps_of(tmp_path, 30), "data") == list(range(30))
    finding = finding_of(tmp_path, "input_bound")
    assert (finding.phase, finding.location) == ("data", SLOW_LINE)
    assert ("has no workers" in finding.advice) == (not workers)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_sampler_is_not_a_lack_of_workers(tmp_path, job, workers):
    def batches():
        for i in range(30):
            time.sleep(0.03)
            yield [i]

    options = {"num_workers": 1, "multiprocessing_context": "fork"} if workers else {}
    with recscope.record(tmp_path):
        for _ in DataLoader(range(30), batch_sampler=batches(), **options):
            job.step()
    finding = finding_of(tmp_path, "input_bound")
    assert finding.location == f"{__file__}:{batches.__code__.co_firstlineno + 2}"
    assert "num_workers" not in finding.advice


def test_the_model_inside_a_wrapper_is_evaluated(tmp_path, job):
    inner = job.model
    job.model = torch.nn.Sequential(collections.OrderedDict(module=inner))
    with recscope.record(tmp_path):
        for i in range(5):
            if i == 3:
                with torch.no_grad():
                    inner.eval()(job.batch)
                inner.train()
            job.step()
    assert having(steps_of(tmp_path, 5), "evaluation") == [3]


def test_closing_the_file_is_a_part_of_saving(tmp_path, job):
    class SlowToFlush(io.BytesIO):
        def flush(self):
            time.sleep(0.02)

    with recscope.record(tmp_path):
        for _ in range(3):
            job.backward()
            torch.save(job.model.state_dict(), SlowToFlush())
            job.step()
    assert min(step.phases["checkpoint"] for step in steps_of(tmp_path, 3)) >= 0.95 * 20 * MS


def test_an_event_loop_that_waits_is_not_blamed(tmp_path):
    async def serve():
        for i in range(60):
            with recscope.record_function("request"):
                await asyncio.sleep(0.6 if i == 30 else 0.01)

    with recscope.record(tmp_path, step="request"):
        asyncio.run(serve())
    assert finding_of(tmp_path, "stall").location is None
    assert "hot_spot" not in [each.kind for each in recscope.load(tmp_path).findings()]


def test_a_step_that_runs_an_event_loop_of_its_own_is_blamed_for_it(tmp_path, job):
    def upload():
        asyncio.run(asyncio.sleep(0.02))

    with recscope.record(tmp_path):
        for _ in range(40):
            time.sleep(0.01)
            job.step()
            upload()
    found = [each.location for each in recscope.load(tmp_path).findings()]
    assert f"{__file__}:{upload.__code__.co_firstlineno + 1}" in found


def test_a_slow_validation_loader_is_not_charged_to_training(tmp_path, job):
    with recscope.record(tmp_path):
        for i in range(30):
            job.step()
            if i % 10 == 5:
                job.model.eval()
                with torch.no_grad():
                    for batch in DataLoader(SlowDataset(8)):
                        job.model(batch)
                job.model.train()
    steps = steps_of(tmp_path, 30)
    assert sum(step.phases["evaluation"] for step in steps) >= 0.95 * 24 * 50 * MS
    finding = finding_of(tmp_path, "input_bound")
    assert (finding.phase, finding.location) == ("evaluation", SLOW_LINE)


def test_a_line_that_only_the_warm_up_runs_is_no_hot_spot(tmp_path, job):
    with recscope.record(tmp_path):
        for i in range(100):
            if i < 6:
                time.sleep(0.3)
            job.step()
    assert [each for each in recscope.load(tmp_path).findings() if each.kind == "hot_spot"] == []


def test_a_long_history_merges_and_the_file_stays_small(tmp_path):
    count = 50_000
    with recscope.record(tmp_path):
        for _ in range(count):
            recscope.step()
    run = recscope.load(tmp_path)
    steps, history = run.steps(), run.history()
    assert 1000 < len(steps) < count
    assert [step.index for step in steps] == list(range(count - len(steps), count))
    assert len(history) <= 256
    ends = [window.first_step + window.steps for window in history]
    assert [window.first_step for window in history] == [0, *ends[:-1]]
    assert ends[-1] == count
    assert 0 < sum(file.stat().st_size for file in tmp_path.iterdir()) < 48 << 20


def test_no_thread_is_left_after_a_stop(tmp_path, job):
    for name in ("first", "second"):
        recording = recscope.record(tmp_path / name)
        try:
            job.step()
            commands.wait_for(our_threads)
        finally:
            recording.stop()
        # The kernel lists a thread for a moment after it has been joined.
        commands.wait_for(lambda: not our_threads(), 30)


HANGING = """
import sys, time, recscope
recscope.record(sys.argv[1])
def work():
    time.sleep(0.02)
def stuck():
    time.sleep(600)
for i in range(21):
    work() if i < 20 else stuck()
    recscope.step()
"""


def test_everything_survives_a_kill_and_the_hang_is_dated(tmp_path):
    directory, file = tmp_path / "run", commands.script(tmp_path, HANGING)

    def is_hanging():
        assert process.poll() is None
        try:
            return any(each.kind == "hang" for each in recscope.load(directory).findings())
        except (OSError, ValueError):  # The job has not begun to record.
            return False

    with commands.background(sys.executable, file, directory) as process:
        commands.wait_for(is_hanging, 240)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    killed_ns = time.time_ns()
    last = steps_of(directory, 20)[-1]
    hang = finding_of(directory, "hang")
    assert (hang.step, hang.location) == (20, f"{file}:7")
    assert 5000 * MS <= hang.cost_ns <= killed_ns - last.start_ns
    recscope.load(directory).export_html(tmp_path / "page.html")
    assert '"work"' in (tmp_path / "page.html").read_text()
    assert "script.py:7 in stuck" in commands.recscope("stacks", directory).stdout
    assert finding_of(directory, "hang") == hang  # The time since the death does not count.


def test_a_fork_gives_no_warning_and_sampling_goes_on(tmp_path):
    code = """
        import os, sys, time, warnings
        from pathlib import Path
        import recscope

        def after_the_fork():
            time.sleep(0.05)

        def forks_warn():
            # Python swallows this warning where it is an error, so it is recorded.
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for _ in range(20):
                    if (child := os.fork()) == 0:
                        os._exit(0)
                    assert os.waitpid(child, 0)[1] == 0
            return [str(each.message) for each in caught]

        warnings.simplefilter("error")
        directory, page = Path(sys.argv[1], "run"), Path(sys.argv[1], "page.html")
        with recscope.record(directory):
            time.sleep(0.05)
            assert not (messages := forks_warn()), messages
            for _ in range(1000):
                after_the_fork()
                recscope.load(directory).export_html(page)
                if '"after_the_fork"' in page.read_text():
                    break
            else:
                sys.exit("no sample was taken after the fork")
    """
    result = run_python(code, tmp_path, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    assert "multi-threaded" not in result.stderr


@pytest.mark.parametrize(("switch", "is_patched"), [("0", False), ("1", True)])
def test_the_switch_for_device_phases_leaves_graphs_alone(tmp_path, switch, is_patched):
    code = """
        import sys, torch
        original = torch.cuda.CUDAGraph.capture_begin
        import recscope
        with recscope.record(sys.argv[1]):
            print(torch.cuda.CUDAGraph.capture_begin is not original)
    """
    assert run_python(code, tmp_path, RECSCOPE_DEVICE_PHASES=switch).stdout == f"{is_patched}\n"


def test_a_recording_that_fails_to_begin_leaves_no_collection_callback(tmp_path):
    (tmp_path / "file").touch()
    before = list(gc.callbacks)
    with pytest.raises(OSError):
        recscope.record(tmp_path / "file")
    assert gc.callbacks == before


def test_a_refused_recording_leaves_steps_by_hand_as_they_are(tmp_path):
    job = Job()
    compiled_step = torch.compile(job.optimizer.step, backend="eager")
    with recscope.record(tmp_path):
        recscope.step()
        with pytest.raises(RuntimeError, match="already recording"):
            recscope.record(tmp_path / "second")
        for _ in range(3):
            job.backward()
            compiled_step()
        recscope.step()
    assert len(recscope.load(tmp_path).steps()) == 2
