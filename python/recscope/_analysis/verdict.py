"""The sentence that a report has in place of findings, or about their limits."""

from collections.abc import Sequence

from recscope._analysis import gpu
from recscope._analysis.facts import Facts
from recscope._reading.formatting import elide, escape
from recscope._reading.snapshot import ROOT, Snapshot

_MOST_NAMES = 8
_MUCH_IDLING = 0.4


def _no_such_scope(snapshot: Snapshot, name: str) -> str:
    scopes = sorted(snapshot.scopes.values(), key=lambda scope: -scope.total_ns)
    names = list(
        dict.fromkeys(snapshot.names[s.node] for s in scopes if s.node != ROOT and s.count)
    )
    listed = ", ".join(f'"{elide(escape(each), 80)}"' for each in names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += ", ..."
    known = f"The names are {listed}." if names else ""
    return (
        f'No step was seen, because no scope named "{escape(name)}" has ended. '
        f"{known or 'The job has no scopes.'} Without --step, recscope finds the steps itself."
    )


def verdict_of(snapshot: Snapshot, examined: Sequence[Facts], has_findings: bool) -> str | None:
    if not any(facts.steps.windows for facts in examined):
        if name := examined[0].life.step_name:
            return _no_such_scope(snapshot, name)
        if has_findings:
            return None
        return (
            "Nothing stands out, and no step was seen. If the job has a loop, call "
            "recscope.step() at the end of each turn."
        )
    if not any(facts.step_kinds for facts in examined):
        if has_findings:
            return None
        return "Nothing stands out, but there are too few steps to compare."
    if len(examined) < len(snapshot.principals):
        return (
            f"{'These are from' if has_findings else 'Nothing stands out in'} {len(examined)} of "
            f"the {len(snapshot.principals):,} processes. For another, give --rank."
        )
    if not has_findings and (gpu.idle_share(examined[0]) or 0) >= _MUCH_IDLING:
        return "No one cause is large enough to name. The lines below show where the host was."
    return None if has_findings else "Nothing stands out."
