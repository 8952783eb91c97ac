"""recscope attach."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from commands import COMMAND, background, error_of, recscope, script, wait_for
from recscope import load
from recscope._attach import processes
from recscope._reading.snapshot import State, read_quietly

pytestmark = pytest.mark.skipif(
    not hasattr(sys, "remote_exec") and not shutil.which("gdb"), reason="gdb is not on PATH"
)

# The job does each pass twice, and so notices if attaching changes its results.
JOB = """
    import os, sys, threading, time, torch
    home = sys.argv[1]

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            time.sleep(0.02)
            return torch.full((8,), index / 20)

    def state():
        return sorted(globals()), sorted(os.environ.items()), sys.path[:], threading.enumerate()[0]

    def train():
        torch.manual_seed(0)
        model.reset_parameters()
        for batch in loader:
            optimizer.zero_grad()
            torch.dropout(call(batch), 0.5, True).square().sum().backward()
            optimizer.step()
        return model.weight.tolist(), state()

    def main():
        train()
        first = train()
        open(f"{home}/started-{os.environ.get('RANK', 0)}", "w").close()
        while not os.path.exists(f"{home}/end"):
            assert (latest := train()) == first, (latest, first)
            if os.path.exists(f"{home}/own"):
                import recscope
                with recscope.record(f"{home}/own"):
                    train()
                os.rename(f"{home}/own", f"{home}/its own")
            if os.path.exists(f"{home}/pipe"):
                open(f"{home}/pipe").close()

    torch.set_num_threads(1)
    call = model = torch.nn.Linear(8, 8)
    if "compiled" in sys.argv:
        call = torch.compile(model, backend="aot_eager")
        torch._dynamo.config.error_on_recompile = True
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        Rows(),
        num_workers=1,
        persistent_workers="lasting" in sys.argv,
        multiprocessing_context="fork",
    )
    main()
"""


@contextlib.contextmanager
def running(home, *arguments, **variables):
    """The job must end well, and print nothing."""
    command = [sys.executable, script(home, JOB), home, *arguments]
    options = {"stderr": subprocess.STDOUT, "stdout": subprocess.PIPE}
    with background(*command, env=os.environ | variables, **options) as job:
        started = home / f"started-{variables.get('RANK', 0)}"
        wait_for(lambda: started.exists() or job.poll() is not None)
        yield job
        assert job.poll() is None, job.stdout.read()
        (home / "end").touch()
        assert (job.communicate(timeout=60)[0], job.returncode) == ("", 0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("día uno")


@pytest.fixture(scope="module")
def job(home):
    with running(home, "lasting") as process:
        yield psutil.Process(process.pid)


def has_loaded_recscope(process):
    return "recscope" in "".join(Path(each.path).name for each in process.memory_maps())


def threads_of_ours(job):
    tasks = (f"/proc/{p.pid}/task/{t.id}/comm" for p in (job, *job.children()) for t in p.threads())
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        return [name for task in tasks if (name := Path(task).read_text()).startswith("recscope")]
    return ["one that has just ended"]


def text_of(result):
    return " ".join(result.stdout.split())


@pytest.mark.skipif(hasattr(sys, "remote_exec"), reason="this Python needs no debugger")
def test_with_no_debugger_or_a_broken_one_the_job_is_not_touched(job, tmp_path):
    def error():
        variables = os.environ | {"PATH": str(tmp_path)}
        return recscope("attach", job.pid, status=2, env=variables, cwd=tmp_path).stderr

    assert "gdb is not on PATH. Install it" in error()
    script(tmp_path, "#!/bin/sh\necho 'Bad address.' >&2", "gdb").chmod(0o755)
    assert "even on a trial process (gdb has failed: Bad address.)" in error()
    assert not has_loaded_recscope(job) and os.listdir(tmp_path) == ["gdb"]


def test_it_names_a_line_in_a_worker_that_was_there_before(job, tmp_path):
    (worker,) = job.children()
    said = text_of(recscope("attach", worker.pid, "-o", tmp_path, "--for", 3))
    assert "Waiting for data" in said and "script.py:10 in __getitem__" in said
    assert "1 worker cannot keep up" in said and "Not recorded" not in said
    assert load(tmp_path).losses() == {} and load(tmp_path).stages()["shutdown"] == 0
    assert {each.state for each in read_quietly(tmp_path).processes} == {State.STOPPED}
    wait_for(lambda: not threads_of_ours(job), 5)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_recording_ends_with_the_command(job, tmp_path, ending):
    with background(
        *(*COMMAND, "attach", job.pid, "-o", tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        assert "until Ctrl-C" in command.stderr.readline()
        wait_for(lambda: len(load(tmp_path).steps()) > 10)
        if ending == signal.SIGINT:
            assert "being recorded already" in error_of("attach", job.pid, "-o", tmp_path / "too")
        command.send_signal(ending)
        summary = command.communicate(timeout=60)[0]
    assert ending == signal.SIGKILL or (command.returncode == 0 and "A typical step" in summary)
    wait_for(lambda: not read_quietly(tmp_path).is_running and not threads_of_ours(job), 10)


def test_the_jobs_own_recording_takes_over(job, home, tmp_path):
    command = [*COMMAND, "attach", job.pid, "-o", tmp_path]
    with background(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as attached:
        attached.stderr.readline()
        (home / "own").mkdir()
        wait_for((home / "its own").exists, 20)
        assert attached.wait(60) == 0
    assert len(load(home / "its own").steps()) == 20


def test_a_stuck_job_shows_its_stacks_and_later_goes_on_unrecorded(job, home, tmp_path):
    os.mkfifo(home / "pipe")
    wait_for(
        lambda: Path(f"/proc/{job.pid}/wchan").read_text() in ("wait_for_partner", "fifo_open")
    )
    said = text_of(recscope("attach", job.pid, "-o", tmp_path / "run", "--for", 1))
    with open(home / "pipe", "w"):
        (home / "pipe").unlink()
    assert "Nothing was recorded" in said and "main (script.py:37)" in said
    assert not (tmp_path / "run").exists() and not threads_of_ours(job)


@pytest.mark.parametrize("error", ["SystemExit(3)", "LookupError('mine')"])
def test_what_a_signal_handler_raises_meanwhile_reaches_the_job(tmp_path, error):
    code = f"""
        import os, signal, sys, time, torch
        def handle(*_):
            raise {error}
        def on_event(name, arguments):
            if name == "import" and arguments[0] == "recscope._capture.record":
                os.kill(os.getpid(), signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, handle), sys.addaudithook(on_event), print(flush=True)
        try:
            while True:
                time.sleep(0.01)
        except BaseException as error:
            print(repr(error), signal.getsignal(signal.SIGUSR1) is handle)
    """
    with background(sys.executable, script(tmp_path, code), stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        subprocess.run([*COMMAND, "attach", str(job.pid), "-o", tmp_path / "run", "--for", "1"])
        assert job.communicate(timeout=30)[0] == f"{error} True\n"


def test_the_scripts_of_one_batch_job_are_no_ranks_of_each_other():
    def start(rank):
        variables = os.environ | {"SLURM_JOB_ID": "1", "SLURM_PROCID": rank}
        return background("sleep", 99, env=variables)

    with start("0") as one, start("0"), start("1") as fellow:
        found = processes.job_of(psutil.Process(one.pid))
        assert [each.pid for each in found] == [one.pid, fellow.pid]


def test_what_it_cannot_attach_to(tmp_path):
    def error(*command, **options):
        with background(*command, stdout=subprocess.PIPE, **options) as process:
            process.stdout.readline()
            said = error_of("attach", process.pid, "-o", tmp_path / "run")
            assert process.poll() is None and not has_loaded_recscope(psutil.Process(process.pid))
        assert "no such process" in error_of("attach", process.pid)
        return said

    assert "it is sh, and neither" in error("sh", "-c", "echo; read line", stdin=subprocess.PIPE)
    waits = "import time; print(flush=True); time.sleep(99)"
    assert "has not imported torch" in error(sys.executable, "-c", waits)
    # This stands for an environment with no recscope, whichever way the tests have it.
    script(tmp_path, "raise ImportError", "recscope.py")
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    said = error(sys.executable, "-c", f"import torch; {waits}", env=variables)
    assert "has no recscope" in said and "-m pip install" in said
    assert not (tmp_path / "run").exists()
    assert "is not the id of a process" in recscope("attach", "train.py", status=2).stderr


@pytest.mark.slow
def test_it_finds_the_other_ranks_and_names_those_that_it_cannot_reach(tmp_path):
    launch = {"WORLD_SIZE": "3", "MASTER_PORT": "1"}
    (other := tmp_path / "other").mkdir()
    with running(tmp_path, RANK="0", **launch), running(other, RANK="1", **launch) as second:
        said = text_of(recscope("attach", second.pid, "-o", tmp_path / "run", "--for", 2))
    assert list(read_quietly(tmp_path / "run").rank_processes) == [0, 1]
    assert "Not recorded: rank 2" in said


@pytest.mark.slow
def test_a_compiled_job_is_not_compiled_again_and_its_new_workers_stop_too(tmp_path):
    with running(tmp_path, "compiled") as job:
        recscope("attach", job.pid, "-o", tmp_path / "run", "--for", 3)
        wait_for(lambda: not threads_of_ours(psutil.Process(job.pid)), 5)
    assert len(load(tmp_path / "run").steps()) > 20


@pytest.mark.slow
def test_a_worker_that_is_spawned_meanwhile_stops_too(tmp_path):
    code = """
        import os, sys, time, torch
        if __name__ == "__main__":
            model = torch.nn.Linear(1, 1)
            print(flush=True)
            while not os.path.exists(sys.argv[1]):
                time.sleep(0.01)
            options = {"num_workers": 1, "multiprocessing_context": "spawn"}
            for _ in torch.utils.data.DataLoader(range(10**6), **options):
                model(torch.ones(1)), time.sleep(0.01)
    """
    command = sys.executable, script(tmp_path, code), tmp_path / "go"
    with background(*command, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        words = *COMMAND, "attach", job.pid, "-o", tmp_path / "run"
        with background(*words, stderr=subprocess.PIPE) as attached:
            attached.stderr.readline()
            (tmp_path / "go").touch()
            wait_for(lambda: load(tmp_path / "run").steps())
            assert len(read_quietly(tmp_path / "run").processes) == 2
        wait_for(lambda: not threads_of_ours(psutil.Process(job.pid)), 5)


@pytest.mark.slow
def test_a_hundred_times_leave_the_jobs_results_as_they_were(tmp_path):
    with running(tmp_path, "lasting") as process:
        job, sizes = psutil.Process(process.pid), []
        for number in range(100):
            recscope("attach", job.pid, "-o", tmp_path / str(number), "--for", 0.3)
            assert load(tmp_path / str(number)).steps()
            sizes.append((job.memory_info().rss, job.num_fds()))
        wait_for(lambda: not threads_of_ours(job), 5)
    assert sizes[-1][0] < sizes[9][0] + (32 << 20) and sizes[-1][1] <= sizes[9][1] + 4
