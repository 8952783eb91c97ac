"""`recscope run` around a job that does as it pleases with its streams and directories."""

import importlib.util
import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from commands import COMMAND, error_of, recscope, script
from recordings import counts

STEP = """
with torch.profiler.record_function("step"):
    pass
"""


@pytest.mark.parametrize("closed", [[2], [0, 1, 2]])
def test_standard_streams_that_are_closed_from_the_start(tmp_path, closed):
    code = f"""
import contextlib, os, torch
{STEP}
for number in {closed}:
    with contextlib.suppress(OSError):
        os.write(number, b"a stray message")
"""
    result = subprocess.run(
        [*COMMAND, "run", "-o", tmp_path / "run", script(tmp_path, code)],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: [*map(os.close, closed)],
    )
    assert (result.returncode, result.stdout) == (0, b"")
    assert counts(tmp_path / "run") == {"step": 1}


def test_a_file_that_gets_the_number_of_standard_error_is_left_alone(tmp_path):
    code = """
    import os, system, torch
    os.close(2)
    assert os.open("results", os.O_CREAT | os.O_WRONLY) == 2
    if os.fork() == 0:  # It has reason to warn, in C++ and in Python.
        system.limit_memory()
        torch.profiler.record_function("step").__enter__()
        from recscope._common.warning import warn
        warn("trouble")
        os._exit(0)
    assert os.wait()[1] == 0
    """
    recscope("run", "-o", "run", script(tmp_path, code), cwd=tmp_path)
    assert (tmp_path / "results").read_bytes() == b""
    report = json.loads(recscope("report", "--json", tmp_path / "run").stdout)
    assert report["losses"] == {"processes without a file": 1}


@pytest.mark.parametrize(
    "start",
    [
        "shutil.rmtree('out'); os.mkdir('out'); import torch",
        "shutil.rmtree('out'); import torch; os.mkdir('out')",
        "import torch; shutil.rmtree('out'); os.mkdir('out')",
    ],
)
def test_a_job_that_clears_its_output_directory_is_recorded_whole(tmp_path, start):
    code = f"""
import os, shutil
{start}
{STEP}
if os.fork() == 0:
    with torch.profiler.record_function("child"):
        pass
    os._exit(0)
os.wait()
"""
    result = recscope("run", "-o", "out/profile", script(tmp_path, code), cwd=tmp_path)
    assert counts(tmp_path / "out/profile") == {"step": 1, "child": 1}
    assert "\nstep " in result.stderr


def test_the_libraries_of_the_readers_stay_out_of_the_job(tmp_path):
    code = """
    import os, sys

    # It also sees the imports at exit, when the summary is made.
    def note(event, arguments):
        if event == "import":
            os.write(1, arguments[0].encode() + b" ")

    sys.addaudithook(note)
    import torch

    for _ in range(10):
        with torch.profiler.record_function("注意"):
            torch.nn.ReLU()(torch.ones(1))
    """
    program = script(tmp_path, code)
    options = ["--modules", "--memory", "--step", "注意", "-o", tmp_path / "run"]
    result = recscope("run", *options, program, env=os.environ | {"PYTHONUTF8": "1"})
    assert "\n注意 " in result.stderr
    imported = {name.partition(".")[0] for name in result.stdout.split()}
    assert imported & {"recscope", "wcwidth", "prometheus_client"} == {"recscope"}


def test_no_file_of_the_jobs_is_run_in_place_of_a_standard_module(tmp_path):
    code = f"""
import sys, torch
{STEP}
torch.nn.ReLU()(torch.ones(1))
print(*{{name.partition(".")[0] for name in sys.modules}})
"""
    program = script(tmp_path, code)
    imported = subprocess.check_output([sys.executable, program], text=True).split()
    unused = list(filter(importlib.util.find_spec, sys.stdlib_module_names - set(imported)))
    assert len(unused) > 50
    for name in unused:
        (tmp_path / f"{name}.py").write_text(f"import os; os.mkdir('{name} ran')")
    # As the installed command does, with its own directory first on its path.
    (tmp_path / "bin").mkdir()
    command = script(tmp_path / "bin", "from recscope._commands import main; main()", "recscope")
    result = subprocess.run(
        [sys.executable, command, "run", "--modules", "-o", "run", program],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, list(tmp_path.glob("* ran"))) == (0, [])
    assert "\nReLU " in result.stderr


@pytest.mark.parametrize(
    "words",
    [["-qo", "run", "job.py"], ["-qorun", "job.py"], ["-o", "run", "-qm", "job"]],
    ids=" ".join,
)
def test_short_options_may_stand_together(tmp_path, words):
    script(tmp_path, "import sys; print(sys.argv[1:])", "job.py")
    result = recscope("run", *words, "-qo", cwd=tmp_path)
    assert (result.stdout, result.stderr, (tmp_path / "run").is_dir()) == ("['-qo']\n", "", True)


def test_a_name_that_ends_in_a_slash_never_becomes_a_file(tmp_path):
    recscope("run", "-qo", tmp_path, script(tmp_path, "import torch"))
    assert "Is a directory" in error_of("report", tmp_path, "--html", f"{tmp_path}/new/")
    assert not (tmp_path / "new").exists()


def test_the_job_gets_no_signal_and_has_no_child_of_recscopes(tmp_path):
    code = f"""
import atexit, os, signal

def finish():
    try:
        print(os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        print("no child")

atexit.register(finish)
signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
import torch
{STEP}
"""
    program = script(tmp_path, code)
    # Importing some builds of torch runs ldconfig, and that signal is the job's own.
    plain = subprocess.check_output([sys.executable, program], text=True)
    assert plain.endswith("no child\n")
    result = recscope("run", "-o", tmp_path / "run", program)
    assert (result.stdout, "\nstep " in result.stderr) == (plain, True)


def test_a_daemon_thread_does_not_run_on_during_the_summary(tmp_path):
    code = f"""
import os, threading, time, torch

def tick():
    while True:
        os.write(2, b"tick\\n")
        time.sleep(0.001)

threading.Thread(target=tick, daemon=True).start()
{STEP}
time.sleep(0.1)
"""
    errors = recscope("run", "-o", tmp_path / "run", script(tmp_path, code)).stderr
    before, _, after = errors.rpartition("tick\n")
    assert all(line == "tick" for line in before.splitlines()[2:])  # After those of the start.
    assert "\nstep " in after


def test_a_job_that_forks_into_the_background_is_recorded(tmp_path):
    code = f"""
import os, sys, time
first = os.getpid()
for _ in range(2):
    if os.fork():
        sys.exit()
    os.setsid()
while os.path.exists(f"/proc/{{first}}"):
    time.sleep(0.01)
import torch
{STEP}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [*COMMAND, "run", "-o", tmp_path / "run", script(tmp_path, code)]
    with subprocess.Popen(command, **pipes) as job:
        assert job.wait() == 0
        job.stdout.read()  # It ends when the last descendant does.
    assert counts(tmp_path / "run") == {"step": 1}


@pytest.mark.parametrize("fatal", [signal.SIGTERM, signal.SIGSEGV])
def test_the_user_of_a_job_that_dies_has_been_told_how_to_get_the_report(tmp_path, fatal):
    code = f"import signal, torch\n{STEP}\nsignal.raise_signal({int(fatal)})"
    result = recscope("run", "-o", "my run", script(tmp_path, code), cwd=tmp_path, status=-fatal)
    _, *advised = shlex.split(re.search(r"recscope report .*", result.stderr)[0])
    assert "\nstep " in recscope(*advised, cwd=tmp_path).stdout
