"""Sentences about a run's processes and ranks."""

from collections.abc import Sequence

from recscope._analysis.hangs import collective_wait
from recscope._analysis.ranks.missing import missing_ranks
from recscope._analysis.rules import straggler
from recscope._reading.formatting import capital, count_of, format_duration, name_ranks
from recscope._reading.snapshot import Event, Process, Snapshot, State


def name_process(of: Process | Event) -> str:
    return f"pid {of.pid}" if of.rank is None else f"rank {of.rank}"


def facts(snapshot: Snapshot) -> list[str]:
    """Return the short phrases of a report's title, such as "4 ranks" and "running"."""
    processes, ranks = snapshot.processes, snapshot.rank_processes
    found = []
    if ranks:
        found.append(count_of(len(ranks), "rank") if len(ranks) > 1 else name_ranks(ranks))
    if len(processes) > len(ranks):
        found.append(count_of(len(processes), "process", "processes"))
    if (hosts := len({process.host for process in processes})) > 1:
        found.append(count_of(hosts, "host"))
    found.append(format_duration(snapshot.last_ns - snapshot.first_ns))
    if running := sum(process.state == State.RUNNING for process in processes):
        found.append("running" if running == len(processes) else f"{running:,} still running")
    return [*found, *describe_lag(processes)]


def describe_lag(processes: Sequence[Process]) -> list[str]:
    """Say how out of date the files are, for processes that went on after their file was
    written."""
    copies = [each for each in processes if each.behind_ns is not None]
    if running := [each.behind_ns or 0 for each in copies if each.state == State.RUNNING]:
        return [f"{format_duration(max(running))} behind"]
    ages = [each.behind_ns or 0 for each in copies if not each.is_worker]
    return [f"last written {format_duration(min(ages))} ago"] if ages else []


def note_missing(snapshot: Snapshot) -> list[str]:
    missing = missing_ranks(snapshot)
    return [f"There is no file from {name_ranks(missing)}."] if missing else []


def note_attempts(snapshot: Snapshot) -> list[str]:
    if not (others := sorted(snapshot.reader.other_attempts())):
        return []
    attempt = max(process.attempt for process in snapshot.processes)
    listed = f"attempt{'s' if len(others) > 1 else ''} {', '.join(map(str, others))}"
    return [f"The job was restarted, and this is attempt {attempt}. For {listed}, give --attempt."]


def note_waits(snapshot: Snapshot) -> list[str]:
    """Return a sentence on ranks that wait for each other, unless a finding says it."""
    if len(snapshot.rank_processes) < 2:
        return []
    stuck = collective_wait.find_wait(snapshot)
    if stuck and collective_wait.is_hang(snapshot, stuck):
        return []
    sentence = collective_wait.describe_wait(stuck) if stuck else None
    sentence = sentence or straggler.judgement_of(snapshot).sentence
    if stuck and stuck.ended:
        left = name_ranks(rank for ranks in stuck.waiting.values() for rank in ranks)
        sentence = f"{capital(name_ranks(stuck.ended))} ended first, and left {left} waiting."
    return [sentence] if sentence else []
