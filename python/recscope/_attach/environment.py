"""Asks a new process of a job's own Python whether it has recscope and a plugin."""

import functools
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil

from recscope._attach.processes import Refusal

_PROBE = """
import json, sys
sys.path[:] = filter(None, sys.path)
try:
    import recscope._attach
except ImportError:
    print("\\n{}")
else:
    from recscope._plugin.loader import describe_for_run, find_plugin
    try:
        answer = {"plugin": describe_for_run(find_plugin()), "version": sys.version_info[:2]}
    except ImportError as error:
        answer = {"error": str(error)}
    print("\\n" + json.dumps(answer))
"""


class Environment(NamedTuple):
    python: str
    version: tuple[int, int]
    plugin: str  # As describe_for_run gives it.


def _python_of(process: psutil.Process, torch: Path) -> str:
    """Return the command that starts the process's Python, in its virtual environment.

    The executable does not say which environment that is, and the first argument is gone if the
    process has set its title.
    """
    executable, first = process.exe(), next(iter(process.cmdline()), "")
    named = os.path.join(process.cwd(), first) if os.sep in first else first
    candidates = [shutil.which(named, path=process.environ().get("PATH"))]
    candidates += [str(parent / "bin/python") for parent in torch.parents]
    existing = [each for each in candidates if each and os.path.exists(each)]
    if "python" not in Path(executable).name:  # The program embeds Python, as uWSGI does.
        return next((each for each in existing if Path(each).name == "python"), "python3")
    return next((each for each in existing if os.path.realpath(each) == executable), executable)


@functools.cache
def _probe(python: str, directory: str, variables: tuple[tuple[str, str], ...]) -> Environment:
    try:
        done = subprocess.run(
            [python, "-c", _PROBE],
            cwd=directory,
            env={**dict(variables), "RECSCOPE_BUILD": "never"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            user=os.geteuid(),  # Under sudo, the job's own code must not be able to become root.
            group=os.getegid(),
        )
    except OSError as error:
        raise Refusal(f"its Python, {python}, does not start: {error.strerror}") from None
    quoted = shlex.quote(python)
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"its Python, {quoted}, cannot import recscope: {said}")
    answer = json.loads(done.stdout.splitlines()[-1])
    if not answer:
        raise Refusal(
            f"its environment has no recscope, or an older one. Install this one with `{quoted} -m "
            "pip install`, which leaves the job's torch alone, and attach again"
        )
    if "error" in answer:
        raise Refusal(f"{answer['error']}. Use the job's Python: `{quoted} -m recscope build`")
    major, minor = answer["version"]
    return Environment(python, (major, minor), answer["plugin"])


def of(process: psutil.Process, torch: Path) -> Environment:
    """Return the process's Python and plugin, or raise Refusal."""
    # Only these variables are passed on. Ranks differ in others, and would each be probed anew.
    wanted = ("PYTHON", "RECSCOPE_", "PATH", "HOME", "XDG_", "LD_LIBRARY_PATH", "CONDA_", "CXX")
    variables = sorted(each for each in process.environ().items() if each[0].startswith(wanted))
    return _probe(_python_of(process, torch), process.cwd(), tuple(variables))
