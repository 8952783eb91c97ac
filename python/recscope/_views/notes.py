"""What a report says above and below its table."""

from pathlib import Path

from recscope._analysis import slow_scopes
from recscope._analysis.compile_scopes import compiling_ns
from recscope._analysis.diagnosis import diagnose
from recscope._reading.formatting import count_of, escape, format_duration, format_path
from recscope._reading.snapshot import Snapshot
from recscope._views import memory, ranks, terminal
from recscope._views.findings import describe_steps, print_findings
from recscope._views.table import format_losses

NO_SCOPES = (
    "No scope was recorded. `recscope report --layers` looks inside the model, and labels or "
    "`recscope run --modules` give exact times."
)


def notes_on(snapshot: Snapshot, kept: list[slow_scopes.SlowScope]) -> list[str]:
    """Return the sentences on restarts, waiting ranks, the slowest kept call and compiling."""
    sentences = [*ranks.note_attempts(snapshot), *ranks.note_waits(snapshot)]
    for call in kept[:1]:
        sentences.append(
            f"The slowest {escape(call.event.name)} took {format_duration(call.event.duration_ns)} "
            f"on {ranks.name_process(call.event)}, and a typical one "
            f"{format_duration(call.parts[0].typical_ns)}."
        )
        if 2 * call.collective_ns > call.event.duration_ns:
            waited = format_duration(call.collective_ns)
            sentences[-1] += f" It spent {waited} in a collective, where ranks wait for each other."
        elif culprit := call.culprit:
            sentences[-1] += (
                f" Most of the excess, {format_duration(culprit.excess_ns)}, is in "
                f"{format_path(snapshot.path(culprit.node))}."
            )
    if any(p.keeps_slowest for p in snapshot.processes) and not any(snapshot.kept_events):
        sentences.append("Nothing was kept: no scope with the name of --keep-slowest has ended.")
    return [*sentences, *_note_compilation(snapshot), *note_launching(snapshot)]


def note_launching(snapshot: Snapshot) -> list[str]:
    uses_device = any(snapshot.pulse_of(i).uses_device for i in snapshot.principals[:1])
    if not uses_device or not snapshot.scopes:
        return []
    more = (
        "" if any(snapshot.kernels) else " For the work's own, see report --layers, or run --gpu."
    )
    return [f"A scope's times are the host's, which only launches work or waits for it.{more}"]


def _note_compilation(snapshot: Snapshot) -> list[str]:
    total_ns = compiling_ns(snapshot)
    if not total_ns:
        return []
    return [
        f"Compiling took {format_duration(total_ns)}, which is part of the total or backward time "
        "of the scopes that waited for it.",
        "In a compiled graph, a fused kernel's forward time counts toward the last scope that has "
        "work in it, and only Inductor divides backward time among the graph's scopes.",
    ]


def print_lead(snapshot: Snapshot, directory: Path, most_findings: int | None = None) -> None:
    """Print the title, the findings and the steps."""
    diagnosis = diagnose(snapshot)
    title = f"{escape(str(directory))}: {', '.join(ranks.facts(snapshot))}"
    terminal.print_sentences([". ".join(filter(None, [title, describe_steps(diagnosis)])), ""])
    print_findings(diagnosis, most_findings)
    memory.print_peaks(snapshot, diagnosis, is_brief=most_findings is not None)


def print_notes(snapshot: Snapshot, notes: list[str]) -> None:
    if unfinished := sum(map(len, snapshot.open_events)):
        notes = [*notes, f"Not counted: {count_of(unfinished, 'open scope')}. See recscope stacks."]
    remarks = notes_on(snapshot, slow_scopes.kept_calls(snapshot, limit=1))
    for paragraph in ([*remarks, *notes], format_losses(snapshot)):
        if paragraph:
            terminal.print_sentences(["", *paragraph])
