"""Brings a job's processes into a recording, and lets them go again.

They record for as long as the command holds a lock on a file, so they also stop if it is killed.
"""

import contextlib
import fcntl
import json
import os
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import psutil

from recscope._attach import environment, injection, processes
from recscope._attach.processes import Refusal

_MOST_AT_ONCE = 4
_RETRY_S, _STOP_TIMEOUT_S = 2, 15


@dataclass(eq=False)
class Target:
    """One process that uses torch."""

    process: psutil.Process
    is_worker: bool
    plugin: str | None = None
    inject: injection.Injector | None = None
    refusal: str | None = None
    injection: Future[None] | None = None
    due_s: float = 0  # When to try next.
    was_busy: bool = False  # It was importing or compiling when it was last reached.
    config: list[Any] | None = None  # The recording's settings, once the process records.

    @property
    def is_pending(self) -> bool:
        return not self.refusal and not self.config and processes.is_alive(self.process)


def _examine(process: psutil.Process) -> Target | None:
    target = Target(process, processes.is_loader_worker(process))
    try:
        if (torch := processes.torch_of(process)) is None or processes.is_compile_worker(process):
            return None
        if process.uids().effective != os.geteuid():
            raise Refusal(f"it belongs to {process.username()}")
        if processes.is_under_run(process):
            raise Refusal(_RECORDED_ALREADY)
        found = environment.of(process, torch)
        target.plugin, target.inject = found.plugin, injection.choose(process, found)
    except Refusal as refusal:
        target.refusal = str(refusal)
    return target


_RECORDED_ALREADY = "it is being recorded already. Use `recscope report` or `recscope capture`"


def find_targets(job: list[psutil.Process]) -> list[Target]:
    """Return the processes that use torch, without touching them.

    Raises Refusal if none can be recorded.
    """
    targets = []
    for process in job:
        try:
            targets.append(_examine(process))
        except (PermissionError, psutil.AccessDenied):
            targets.append(Target(process, False, refusal="there is no permission to look at it"))
        except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            continue
    found = [target for target in targets if target is not None]
    leaders = [target for target in found if not target.is_worker]
    if not leaders and processes.is_python(job[0]):
        raise Refusal("it has not imported torch. If it is still starting, try again in a moment")
    if not leaders:
        raise Refusal(
            f"it is {job[0].name()}, and neither it nor a child is a Python that uses torch. Give "
            "the id of the job's Python, as `pgrep -af python` lists it"
        )
    if all(target.refusal for target in leaders):
        raise Refusal(leaders[0].refusal)
    return found


class Session(contextlib.ExitStack):
    def __init__(self, targets: list[Target], directory: str) -> None:
        super().__init__()
        self.targets, self._directory = targets, directory
        self._scratch = Path(tempfile.mkdtemp(prefix="recscope-attach-"))
        self.callback(self._clean_up)
        self._lock = self.enter_context((self._scratch / "lock").open("wb"))
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.callback(self._detach)
        self._pool = ThreadPoolExecutor(_MOST_AT_ONCE)
        self.callback(self._pool.shutdown, cancel_futures=True)

    def _path(self, target: Target, suffix: str) -> Path:
        return self._scratch / f"{target.process.pid}.{suffix}"

    def _inject(self, target: Target, config: list[Any] | None) -> None:
        assert target.inject is not None
        pid, script = target.process.pid, self._path(target, "py")
        if not Path(f"/proc/{pid}/root/{self._lock.name}").exists():
            raise Refusal(
                f"it does not see {self._scratch.parent}. If it is in a container, attach in there"
            )
        plan = {
            **{name: str(self._path(target, name)) for name in ("answer", "stopped")},
            "script": str(script),
            "lock": self._lock.name,
            "directory": self._directory,
            "plugin": target.plugin,
            "config": config,
        }
        entry = resources.files(__package__).joinpath("entry.py").read_text(encoding="utf-8")
        script.write_text(f"{entry}\nenter({plan!a})\n", encoding="utf-8")
        try:
            target.inject(pid, script)
        except Refusal:
            script.unlink(missing_ok=True)
            raise

    def _start(self, target: Target) -> None:
        config = None
        if target.is_worker:
            with contextlib.suppress(psutil.Error):
                ancestors = target.process.parents()
                owners = [x for each in ancestors for x in self.targets if x.process == each]
                config = owners[0].config if owners else None
        if time.monotonic() >= target.due_s and (config or not target.is_worker):
            target.injection = self._pool.submit(self._inject, target, config)

    def _read_answer(self, target: Target) -> None:
        assert target.injection is not None
        if not target.injection.done() or target.injection.cancelled():
            return
        if error := target.injection.exception():
            target.refusal = str(error)
        elif (path := self._path(target, "answer")).exists():
            answer = json.loads(path.read_bytes())
            path.unlink()
            target.injection, target.due_s = None, time.monotonic() + _RETRY_S
            target.was_busy, target.config = "is_busy" in answer, answer.get("config")
            target.refusal = _RECORDED_ALREADY if "is_recording" in answer else answer.get("error")

    def advance(self) -> None:
        """Move each pending target on. Call this repeatedly.

        A worker is entered only once its parent records.
        """
        for target in self.targets:
            if target.is_pending:
                (self._read_answer if target.injection else self._start)(target)

    def _detach(self) -> None:
        for target in self.targets:
            if target.injection and target.is_pending:
                self._read_answer(target)
        self._lock.close()
        deadline_s = time.monotonic() + _STOP_TIMEOUT_S
        while time.monotonic() < deadline_s and self.still_recording():
            time.sleep(0.02)

    def still_recording(self) -> list[Target]:
        alive = (x for x in self.targets if x.config and processes.is_alive(x.process))
        return [target for target in alive if not self._path(target, "stopped").exists()]

    def _clean_up(self) -> None:
        """Remove the scratch files, except for scripts that a live process may still run.

        A stuck process runs its script once it goes on, and sys.remote_exec would complain on the
        job's standard error if the script were gone. The script then removes itself.
        """
        awaited = {self._path(x, "py") for x in self.targets if processes.is_alive(x.process)}
        for path in set(self._scratch.iterdir()) - awaited:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._scratch.rmdir()


def become_owner_of(process: psutil.Process) -> None:
    """Under sudo, act as the job's user, who must own the files and the recording's memory."""
    if os.geteuid() == 0 and (uid := process.uids().effective) != 0:
        status = Path(f"/proc/{process.pid}/status").read_bytes()
        os.setgroups(list(map(int, status.partition(b"\nGroups:")[2].partition(b"\n")[0].split())))
        os.setegid(process.gids().effective)
        os.seteuid(uid)
