"""An allocation has failed, or a process has died near a limit on its memory."""

import itertools
from collections.abc import Iterator, Sequence

from recscope._analysis.blame import Blame, own_frame
from recscope._analysis.claims import Claim, all_time_in
from recscope._analysis.facts import LEAST_WARM_UP, Facts
from recscope._analysis.hangs import progress
from recscope._analysis.memory import holders
from recscope._analysis.processes import facts_of
from recscope._analysis.rule import Rule, with_rank
from recscope._reading.formatting import count_of, format_bytes
from recscope._reading.memory import Device, Holding, Pressure, size_of
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot, State

_NEAR_SHARE, _NEAR_BYTES = 0.05, 4 << 30
_NEAR_HEARTBEATS = 3
_STEPS_TO_RECOVER = 5
_MOST_STEPS_OF_A_SEARCH = 100
_MOST_PROCESSES = 8

_WITH_MEMORY = "Run it again with --memory, to see which lines and scopes hold the tensors."


def _advise(holdings: Sequence[Holding]) -> str:
    rest = holders.others(holdings)
    if 2 * size_of(rest) < size_of(holdings):
        return (
            "Most of it is the model and its optimizer: shard them, use a smaller dtype, or train "
            "fewer parameters."
        )
    if holders.phase_of(rest) is Phase.FORWARD:
        return (
            "Most of it comes from the forward pass: use smaller batches or shorter inputs, "
            "checkpoint the activations, and keep no outputs from step to step."
        )
    return "Make those tensors smaller, or let go of them sooner."


def _was_a_trial(facts: Facts, steps_before: int, steps_since: int) -> bool:
    """Whether the failure was early, and the job went on. A search for the largest batch, or
    cuDNN's search for the fastest algorithm, fails on purpose."""
    is_training = any(window.phases[Phase.BACKWARD] for window in facts.steps.windows)
    most = _MOST_STEPS_OF_A_SEARCH if is_training else LEAST_WARM_UP
    return steps_before <= most and steps_since >= _STEPS_TO_RECOVER


def _claim(
    facts: Facts, text: str, advice: str, phase: Phase | None, where: Blame, step: int | None
) -> Claim:
    """Claim all of the failing step too, so that its slowness is not reported as a stall."""
    groups = [each for each in facts.all_groups if (each.first_step, each.steps) == (step, 1)]
    return Claim("out_of_memory", text, advice, all_time_in(groups), phase, where, step)


def _failure(facts: Facts, device: Device) -> Iterator[Claim]:
    if (failure := device.failure) is None:
        return
    step = failure.step
    since = sum(w.steps for w in facts.steps.windows if w.start_ns > failure.ns)
    if _was_a_trial(facts, sum(w.steps for w in facts.steps.windows) - since, since):
        return
    asked, where = failure.asker.size, holders.place_of(facts, failure.asker)
    held = holders.describe(facts, failure.holdings)
    if where.frame and held.endswith(where.words):
        held = f"{held.removesuffix(where.words)}at that line"
    text = (
        f"An allocation of {format_bytes(asked)} on {device.name} failed"
        f"{holders.describe_moment(facts, failure)}{f', {where.words}' if where.words else ''}. "
        f"The process held {held}."
    )
    advice = _advise(failure.holdings)
    if not device.is_host:
        reserved, capacity = failure.reserved_bytes, device.capacity_bytes
        text += (
            f" Of the device's {format_bytes(capacity)}, it had reserved {format_bytes(reserved)}."
        )
        if reserved - failure.live_bytes > max(asked, capacity / 10):
            advice = (
                "The reserved memory had room for it, but not in one piece: try "
                "PYTORCH_ALLOC_CONF=expandable_segments:True."
            )
        elif reserved + asked < 0.85 * capacity:
            advice = "Something else holds much of the device: look for other processes on it."
    if asked > max(failure.live_bytes, device.capacity_bytes):
        advice = "That is more than all the other tensors together: check the shapes on that line."
    if device.failures > 1:
        text += f" It was the last of {device.failures:,} that failed."
    if since:
        text += f" The job went on for {count_of(since, 'step')}."
    yield _claim(facts, text, advice, Phase(failure.asker.phase), where, step)


def failures(facts: Facts) -> Iterator[Claim]:
    for device in facts.steps.devices:
        yield from _failure(facts, device)


def nearest_limit(pressure: Pressure) -> str | None:
    """Return the name of the limit that the process was about to reach. A limit on the address
    space is left out, since it makes allocations fail and kills nothing."""
    near = {}
    for name, limit in pressure.limits.items():
        margin = max(
            min(_NEAR_SHARE * limit.size, _NEAR_BYTES), _NEAR_HEARTBEATS * limit.rise_bytes
        )
        if name != "address space" and limit.room <= margin:
            near[name] = limit.room
    return min(near, key=near.__getitem__) if near and pressure.is_current else None


def kill(facts: Facts, who: str = "The process", was_counted: bool = False) -> Iterator[Claim]:
    """Claim that a process which is gone was killed for lack of memory, if it was near a limit.
    `was_counted` says that its cgroup has counted such a kill."""
    pressure, pulse = facts.pressure, facts.pulse
    if (name := nearest_limit(pressure)) is None:
        return
    limit, phase = pressure.limits[name], Phase(pulse.phase) if pulse.has_steps else None
    step = progress.open_step(facts) if pulse.has_steps else None
    where = Blame(own_frame(facts.steps.stack(pulse.latest_frame)))
    text = f"{who} was probably killed for lack of memory"
    if step is not None:
        text += f", in step {facts.number(step):,}"
    if phase is not None and phase is not Phase.OTHER:
        text += f", in {phase.shown}"
    text += (
        f". At its last heartbeat, {format_bytes(limit.used_bytes)} of the {name}'s "
        f"{format_bytes(limit.size)} were in use, "
        f"and {format_bytes(pressure.rss_bytes)} were its own."
    )
    if was_counted:
        text += " The kernel has counted such a kill."
    holdings = [each for d in facts.steps.devices if d.is_host for each in d.holdings]
    if 2 * size_of(holdings) > pressure.rss_bytes:
        text += f" It held {holders.describe(facts, holdings)}."
        where, advice = holders.blame(facts, holders.others(holdings)), _advise(holdings)
    else:
        text += f" It was last seen {where.words}." if where.words else ""
        advice = _WITH_MEMORY
        if pressure.tracks_tensors:
            text += f" Only {format_bytes(size_of(holdings))} were tensors."
            advice = "Look at what else it keeps, such as Python objects or NumPy arrays."
    if 2 * pressure.rss_bytes < limit.used_bytes:
        advice = f"Most of the {name}'s memory was elsewhere: in other processes, or in /dev/shm."
    yield _claim(facts, text, advice, phase, where, step)


def _claims(snapshot: Snapshot) -> list[tuple[int, Claim]]:
    """Return the claims about a run, each with the index of its process."""
    processes = snapshot.processes
    pressures = dict(enumerate(map(snapshot.pressure_of, range(len(processes)))))
    failed = [i for i, pressure in pressures.items() if pressure.failures]
    # Ranks mostly fail alike, so report one: that which failed most often, or else ended first.
    failed.sort(key=lambda i: (-pressures[i].failures, processes[i].last_ns))
    every = ((i, f) for i in failed[:_MOST_PROCESSES] for f in failures(facts_of(snapshot, i)))
    found = list(itertools.islice(every, 1))

    was_counted = any(pressure.kills for pressure in pressures.values())
    # A worker never stops its recording, so it is suspected only if a kill was counted.
    suspects = [
        i
        for i, pressure in pressures.items()
        if processes[i].state == State.GONE
        and (was_counted or not processes[i].is_worker)
        and nearest_limit(pressure)
    ]
    if suspects:  # The kernel kills the largest process.
        index = max(suspects, key=lambda i: pressures[i].rss_bytes)
        process = processes[index]
        who = f"The {process.role} with pid {process.pid}" if process.is_worker else "The process"
        found += [(index, each) for each in kill(facts_of(snapshot, index), who, was_counted)]
    return found


def find(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    """Look at every process, since the one that ran out may not be among those examined."""
    for index, claim in _claims(snapshot):
        facts = facts_of(snapshot, index)
        yield facts, with_rank(snapshot, facts, claim)


RULE = Rule(find, findings=["out_of_memory"])
