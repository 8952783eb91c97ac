"""`recscope attach`."""

import argparse
import contextlib
import math
import os
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from recscope._analysis.ranks.missing import missing_ranks
from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._common import launchers
from recscope._common.warning import warn
from recscope._reading.formatting import escape, name_ranks
from recscope._views.summary import print_summary

if TYPE_CHECKING:
    from recscope._attach.session import Session, Target

# How long to wait for the first process to start recording, and then for the others. A process can
# only start when it runs some Python, which a waiting DataLoader and its workers do every 5 s.
_PATIENCE_S, _PATIENCE_WITH_THE_REST_S = 12, 3
_POLL_S = 0.05


def _pid(text: str) -> int:
    return arguments.below(2**31, text.strip(), "the id of a process")


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "attach",
        help="record a job that is running already",
        description="Record a job that was started without recscope, with its workers and the "
        "other ranks on this host. Then print a summary, and leave the job running.",
    )
    parser.add_argument("pid", metavar="PID", type=_pid, help="any process of the job")
    arguments.add_output(parser)
    parser.add_argument(
        "--for",
        dest="seconds",
        metavar="SECONDS",
        type=arguments.amount,
        default=math.inf,
        help="default: until Ctrl-C, or until the job ends",
    )
    parser.set_defaults(run=_run)


def _enter(session: "Session") -> bool:
    """Wait for the job's processes to start recording, and return whether any has. There is no
    deadline while a process imports or compiles."""
    leaders = [target for target in session.targets if not target.is_worker]
    deadline_s, has_said = math.inf, False
    while any(target.is_pending for target in leaders) and time.monotonic() < deadline_s:
        session.advance()
        if any(target.config for target in leaders):
            deadline_s = min(deadline_s, time.monotonic() + _PATIENCE_WITH_THE_REST_S)
        elif any(x.is_pending and not (x.injection and x.injection.done()) for x in leaders):
            deadline_s = math.inf
        else:
            deadline_s = min(deadline_s, time.monotonic() + _PATIENCE_S)
        if not has_said and any(target.was_busy for target in leaders):
            has_said = True
            warn("waiting for the job to finish importing or compiling")
        time.sleep(_POLL_S)
    return any(target.config for target in leaders)


def _record(session: "Session", seconds: float) -> None:
    end_s = time.monotonic() + seconds
    with contextlib.suppress(KeyboardInterrupt):
        while time.monotonic() < end_s and not all(x.is_worker for x in session.still_recording()):
            session.advance()
            time.sleep(_POLL_S)


def _describe_gaps(targets: list["Target"]) -> list[str]:
    """Say which processes were not recorded, and why."""
    by_reason = defaultdict(list)
    for target in targets:
        if target.refusal or target.is_pending:
            who = "worker" if target.is_worker else "pid"
            reason = target.refusal or "its main thread ran no Python that could be interrupted"
            by_reason[reason].append(f"{who} {target.process.pid}")
    return [f"Not recorded: {', '.join(who)}: {escape(why)}." for why, who in by_reason.items()]


def _print_stacks(targets: list["Target"]) -> None:
    from recscope._attach.injection import stacks_of

    for target in targets:
        print(f"\npid {target.process.pid}{', a loader worker' if target.is_worker else ''}")
        print("\n".join(map(escape, stacks_of(target.process.pid).splitlines())))


def _attach(options: argparse.Namespace) -> int:
    # These import psutil, which would delay every other command.
    from recscope._attach import processes
    from recscope._attach.session import Session, become_owner_of, find_targets

    process = processes.find(options.pid)
    processes.check_permission(process)
    job = processes.job_of(process)
    become_owner_of(job[0])
    targets = find_targets(job)
    name = launchers.unique_name(processes.name_program(job[0]))
    directory, since_ns = options.output or launchers.RUNS / name, time.time_ns()
    was_there = directory.exists()
    with Session(targets, arguments.prepare_output(directory)) as session:
        if is_recording := _enter(session):
            until = (
                "Ctrl-C" if options.seconds == math.inf else f"{options.seconds:g} s have passed"
            )
            warn(f"recording into {escape(str(directory))} until {until}")
            _record(session, options.seconds)
    alive = [target for target in targets if processes.is_alive(target.process)]
    if not is_recording:
        if not was_there:
            with contextlib.suppress(OSError):
                os.rmdir(directory)
        if not any(target.is_pending and not target.is_worker for target in targets):
            refusals = (target.refusal for target in targets if target.refusal)
            raise processes.Refusal(next(refusals, "it ended meanwhile"))
        print(
            f"Nothing was recorded, since the job's main thread has run no Python for "
            f"{_PATIENCE_S} s. It is stuck, waits, or is inside one long call. Its stacks follow."
        )
        _print_stacks(alive)
        return 0
    snapshot, remarks = read(directory, since_ns=since_ns), _describe_gaps(targets)
    if missing := missing_ranks(snapshot):
        remarks.append(f"Not recorded: {name_ranks(missing)}. On another host, attach there.")
    print_summary(snapshot, directory, remarks)
    if not any(snapshot.pulse_of(index).has_steps for index in snapshot.principals):
        print("\nNo step has ended. These are the job's stacks.")
        _print_stacks(alive)
    elif waiting := [x for x in alive if x.is_pending and x.process != job[0] and not x.is_worker]:
        _print_stacks(waiting)
    return 0


def _run(options: argparse.Namespace) -> int:
    import psutil

    from recscope._attach.processes import Refusal

    try:
        return _attach(options)
    except (Refusal, psutil.NoSuchProcess) as refusal:
        why = refusal if isinstance(refusal, Refusal) else "it ended meanwhile"
        raise ValueError(f"cannot attach to {options.pid}: {why}") from None
