"""Nothing that is done to the output directory hurts the job, or loses its recording."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
import torch

import images
from commands import COMMAND, recscope, script, wait_for
from recordings import counts, pause
from recscope import load, record, record_function, step
from support import finish, fork, run_python
from system import segments_of, slow_file_system

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

# Longer than two turns of the thread that writes the files.
TWO_TURNS_S = 7

TRAINING = """
import os, shutil, sys, time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
steps = 0

def train():
    global steps
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    steps += 1

def for_seconds(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield train()
"""

ABUSES = {
    "restored": "shutil.copytree('.', '../backup', dirs_exist_ok=True); train(); "
    "shutil.copytree('../backup', '.', dirs_exist_ok=True)",
    "truncated": "[os.truncate(each.path, steps % 999) for each in os.scandir('out')]",
    "scribbled": "[(os.pwrite(fd := os.open(e.path, os.O_WRONLY), b'x' * 64, 900), os.close(fd))"
    " for e in os.scandir('out')]",
    "made again": "shutil.rmtree('out'); os.mkdir('out')",
    "made again later": f"shutil.rmtree('out'); list(for_seconds({TWO_TURNS_S})); os.mkdir('out')",
    "a pipe": "[(os.unlink(e.path), os.mkfifo(e.path)) for e in list(os.scandir('out'))]; break",
}


@pytest.fixture(scope="module")
def abused(tmp_path_factory):
    """They mostly wait, so they run side by side."""
    jobs = {}
    for name, abuse in ABUSES.items():
        home = tmp_path_factory.mktemp("abused") / "work"
        home.mkdir()
        loop = f"for _ in for_seconds({TWO_TURNS_S}):\n    time.sleep(0.001); {abuse}\nprint(steps)"
        command = [*COMMAND, "run", "-qo", "out", script(home, TRAINING + loop)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        jobs[name] = home / "out", subprocess.Popen(command, cwd=home, text=True, **pipes)
    return jobs


@pytest.mark.parametrize("name", ABUSES)
@pytest.mark.slow
def test_a_job_that_abuses_the_directory_ends_well_and_is_recorded_whole(abused, name):
    directory, job = abused[name]
    output, errors = job.communicate(timeout=280)
    assert (job.returncode, errors, segments_of(job.pid)) == (0, "", [])
    assert counts(directory) == {"Optimizer.step#SGD.step": int(output)}


def test_no_file_is_made_in_a_directory_that_is_being_removed(tmp_path):
    with record(tmp_path):
        listing = os.open(tmp_path, os.O_RDONLY)  # As shutil.rmtree and rm do.
        (file,) = tmp_path.iterdir()
        file.unlink()
        time.sleep(TWO_TURNS_S)
        assert os.listdir(listing) == []
        os.close(listing)
        wait_for(file.exists, 30)


def test_a_directory_that_is_renamed_gets_the_whole_recording(tmp_path):
    with record(tmp_path / "draft" / "profile"):
        (tmp_path / "draft").rename(tmp_path / "final")
        pause("after", 0)
    assert counts(tmp_path / "final" / "profile") == {"after": 1}
    assert os.listdir(tmp_path) == ["final"]


@pytest.mark.parametrize(
    "hangs_from", [pytest.param("the start", marks=pytest.mark.slow), "the middle"]
)
def test_a_file_system_that_hangs_holds_up_nothing_and_loses_nothing(tmp_path, hangs_from):
    code = """
open("hang", "w").close()
for _ in for_seconds(4):
    list(torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork"))
print(steps)
"""
    if hangs_from == "the start":
        (tmp_path / "hang").touch()
    program, environment = (
        script(tmp_path, TRAINING + code),
        slow_file_system(tmp_path, tmp_path / "out"),
    )
    result = recscope("run", "-o", tmp_path / "out", program, cwd=tmp_path, env=environment)
    assert "it does not answer" in result.stderr
    assert counts(tmp_path / "out")["Optimizer.step#SGD.step"] == int(result.stdout)
    shutil.copytree(tmp_path / "out", tmp_path / "saved")  # Reading it has saved it.
    assert counts(tmp_path / "saved") == counts(tmp_path / "out")


def test_neither_a_thread_of_the_job_nor_a_worker_touches_the_directory(tmp_path):
    code = """
for _ in for_seconds(4):
    list(torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork"))
print(os.getpid())
"""
    environment = slow_file_system(tmp_path, tmp_path / "out")
    result = recscope(
        "run", "-qo", tmp_path / "out", script(tmp_path, TRAINING + code), env=environment
    )
    callers = set((tmp_path / "hang.calls").read_text().splitlines())
    assert callers == {f"{int(result.stdout)} recscope-files"}
    assert len(os.listdir(tmp_path / "out")) >= 3


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_thousand_steps_with_eight_workers_take_little_space(tmp_path):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    data = torch.ones(1000, 4)
    with record(tmp_path):
        for batch in torch.utils.data.DataLoader(
            data, num_workers=8, multiprocessing_context="fork"
        ):
            model(batch).sum().backward()
            optimizer.step()
    sizes = [file.stat().st_blocks * 512 for file in tmp_path.iterdir()]
    assert (len(sizes), len(load(tmp_path).steps())) == (9, 1000)
    assert sum(sizes) < 2 << 20


def test_a_finished_file_gives_back_the_space_of_its_earlier_copies(tmp_path):
    def fill(count):
        for _ in range(count):
            with record_function("scope"):
                pass

    with record(tmp_path):
        (file,) = tmp_path.iterdir()
        fill(240_000)
        wait_for(lambda: file.stat().st_size > 7e6, 30)
        fill(600_000)  # The last copy is larger, and shares nothing with that one.
    needed = sum(length for _, length, _ in images.extents_of(file)[1])
    assert needed < file.stat().st_size < 1.2 * needed


def killed_after(directory, work):
    def job():
        record(directory)
        work()
        pause("last", 0)
        os.kill(os.getpid(), signal.SIGKILL)

    child = fork(job)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert len(segments_of(child)) == 1
    return child


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_reader_has_the_last_moment_of_a_killed_job_that_cleared_its_directory(
    tmp_path, is_made_again
):
    out = tmp_path / "out"
    child = killed_after(out, lambda: (shutil.rmtree(out), is_made_again and out.mkdir()))
    record(tmp_path / "other").stop()
    assert list(out.glob("*")) == []
    assert (counts(out), segments_of(child)) == ({"last": 1}, [])
    assert counts(shutil.copytree(out, tmp_path / "copy")) == {"last": 1}


@pytest.mark.parametrize("later", ["run", "command"])
def test_a_later_run_or_command_saves_what_the_dead_left_and_spares_the_rest(tmp_path, later):
    libc = ctypes.CDLL(None)
    strangers = [libc.shmget(0, size, 0o600) for size in (4096, 40 << 20)]
    child = killed_after(tmp_path / "dead", lambda: None)
    try:
        if later == "run":
            record(tmp_path / "other").stop()
        else:
            recscope("report", tmp_path / "missing", status=2)
        assert segments_of(child) == []
        assert set(strangers) <= set(segments_of(os.getpid()))
    finally:
        for each in strangers:
            libc.shmctl(each, 0, None)
    assert counts(tmp_path / "dead") == {"last": 1}


def test_a_dead_run_does_not_come_back_into_a_directory_that_was_cleared_for_the_next(tmp_path):
    child = killed_after(tmp_path / "out", lambda: None)
    shutil.rmtree(tmp_path / "out")
    with record(tmp_path / "out"):
        pause("new", 0)
    assert (counts(tmp_path / "out"), segments_of(child)) == ({"new": 1}, [])


def process_in(directory):
    (process,) = json.loads(recscope("report", "--json", directory).stdout)["processes"]
    return process


def test_a_copy_follows_the_job_and_says_how_far_behind_it_is(tmp_path):
    def copy_has_the_scope():
        shutil.copytree(tmp_path / "out", tmp_path / "copy", dirs_exist_ok=True)
        return counts(tmp_path / "copy") == {"news": 1}

    with record(tmp_path / "out"):
        pause("news", 0)
        wait_for(copy_has_the_scope, 30)
        assert process_in(tmp_path / "out")["behind_ns"] is None
        (file,) = (tmp_path / "copy").iterdir()
        images.move_to_host(file, "elsewhere")
        process = process_in(tmp_path / "copy")
        assert (process["state"], process["behind_ns"] > 0) == ("running", True)
        assert " behind" in recscope("report", tmp_path / "copy").stdout
        assert " behind" in recscope("stacks", tmp_path / "copy").stdout


def test_a_sweep_keeps_the_steps_of_every_trial(tmp_path):
    def trial():
        for _ in range(10):
            step()

    with record(tmp_path):
        for _ in range(20):
            finish(fork(trial))
    run = load(tmp_path)
    assert (len(run.steps()), "steps dropped" in run.losses()) == (200, False)


def test_workers_that_started_before_the_recording_are_counted(tmp_path):
    loader = torch.utils.data.DataLoader(range(4), num_workers=2, persistent_workers=True)
    list(loader)
    with record(tmp_path):
        list(loader)
    assert load(tmp_path).losses()["workers that started before the recording"] == 2


def test_a_system_without_shared_memory_still_gets_a_recording(tmp_path):
    code = """
        import multiprocessing, sys, recscope, system
        system.refuse("shmget")
        with recscope.record(sys.argv[1]), recscope.record_function("main"):
            work = recscope.record_function("child")(int)
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
    """
    assert run_python(code, tmp_path).stderr == ""
    assert counts(tmp_path) == {"main": 1, "child": 1}


def test_the_default_place_ignores_itself_in_git_and_is_made_again(tmp_path):
    code = f"""
(name,) = set(os.listdir("recscope-runs")) - {{".gitignore"}}
shutil.rmtree("recscope-runs/" + name)
while not os.path.exists("recscope-runs/" + name):
    train()
shutil.rmtree("recscope-runs")
list(for_seconds({TWO_TURNS_S}))
os.mkdir("recscope-runs")
"""
    recscope("run", "-q", script(tmp_path, TRAINING + code), cwd=tmp_path)
    assert (tmp_path / "recscope-runs/.gitignore").read_text() == "*\n"
    assert "Optimizer.step" in recscope("report", cwd=tmp_path).stdout


def test_a_child_writes_its_own_file_while_its_parent_is_suspended(tmp_path):
    def child():
        pause("child", 0)
        os.kill(os.getppid(), signal.SIGSTOP)
        try:
            wait_for(lambda: len(os.listdir(tmp_path)) == 2, 30)
        finally:
            os.kill(os.getppid(), signal.SIGCONT)

    def job():
        with record(tmp_path):
            finish(fork(child))

    finish(fork(job))
    assert counts(tmp_path) == {"child": 1}


@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_a_program_that_records_and_forks_into_the_background(tmp_path, leave):
    code = f"""
        import os, sys, time, recscope
        recscope.record(sys.argv[1])
        parent, (ready, say_ready) = os.getpid(), os.pipe()
        for is_early in (True, False):
            if os.fork() == 0:
                if is_early:
                    recscope.record_function("early")(int)()
                    os.write(say_ready, b".")
                while os.getppid() == parent:
                    time.sleep(0.01)
                recscope.load(sys.argv[1])  # Which frees what the dead have left.
                recscope.record_function("late")(int)()
                sys.exit()
        os.read(ready, 1)
        {leave}(0)
    """
    assert run_python(code, tmp_path).stderr == ""
    assert counts(tmp_path) == {"early": 1, "late": 2}


def test_a_worker_with_many_events_has_a_small_file_until_the_job_ends(tmp_path):
    def fetch(_):
        for _ in range(100_000):
            with record_function("item"):
                pass

    with record(tmp_path / "out"):
        (own,) = (tmp_path / "out").iterdir()
        list(
            torch.utils.data.DataLoader(
                [0], num_workers=1, collate_fn=fetch, multiprocessing_context="fork"
            )
        )

        def copy_has_every_item():
            shutil.copytree(tmp_path / "out", tmp_path / "copy", dirs_exist_ok=True)
            return counts(tmp_path / "copy").get("item") == 100_000

        wait_for(copy_has_every_item, 30)
        (file,) = set((tmp_path / "out").iterdir()) - {own}
        assert file.stat().st_size < 2 << 20
    for name, is_whole in [("copy", False), ("out", True)]:
        run = load(tmp_path / name)
        kept = sum(event.name == "item" for event in run.events())
        assert (kept + run.losses().get("events overwritten", 0), kept == 100_000) == (
            100_000,
            is_whole,
        )


def test_stray_entries_cost_at_most_a_warning(tmp_path):
    with record(tmp_path), record_function("work"):
        pass
    (tmp_path / "loop.recscope").symlink_to("loop.recscope")
    (tmp_path / "dangling.recscope").symlink_to("nowhere")
    (tmp_path / "folder.recscope").mkdir()
    (tmp_path / "empty.recscope").touch()
    os.mkfifo(tmp_path / "pipe.recscope")
    result = recscope("report", tmp_path)
    assert "\nwork " in result.stdout
    assert result.stderr == f"recscope: warning: {tmp_path}/empty.recscope is truncated\n"
