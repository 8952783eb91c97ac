"""Runs a job under TraceML, and puts its verdict in terms of recscope's kinds."""

import ast
import json
import re
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

from catalog import JOBS, Job, marked_lines
from launch import check, launch

# Each verdict is credited with every kind that it could stand for. TraceML's primary verdict is
# never about memory or the processor, so those are taken from the sections of its summary.
_PRIMARY = {
    "INPUT_BOUND": {"input_bound"},
    "RESIDUAL_HEAVY": {"gc", "hot_spot", "stall"},
}
_SECTIONS = {
    "CREEP_CONFIRMED": {"memory_growth"},
    "CREEP_EARLY": {"memory_growth"},
    "HIGH_PROCESS_RSS": {"memory_growth"},
    "HIGH_CPU": {"cpu_contention"},
}
_WORSENING = re.compile(r"Trend: [\w ]+ is (worsening|rising)")

NOTES = "\n".join(
    [
        "TraceML's verdicts are credited as follows.",
        *(f"  {k:<36}{', '.join(sorted(v))}" for k, v in _PRIMARY.items()),
        *(f"  {k + ', in any section':<36}{', '.join(sorted(v))}" for k, v in _SECTIONS.items()),
        f"  {'A note that the trend is worsening':<36}slowdown",
        "Only a primary verdict of warning or critical severity is an alarm.",
        "TraceML finds no steps in a plain loop, so it runs a copy with init() and trace_step().",
        "That makes each micro-batch a step, and it may then have too little data for a verdict.",
    ]
)


@dataclass(frozen=True)
class Verdict:
    name: str
    is_alarm: bool
    kinds: frozenset[str]
    locations: tuple[str, ...]


def instrument(source: str) -> str:
    """Add what TraceML's documentation asks for to each loop marked `# training loop`."""
    marked = marked_lines(source, "training loop")
    if not marked:
        return source
    tree = ast.parse(source)
    for loop in ast.walk(tree):
        if isinstance(loop, ast.For | ast.While) and loop.lineno in marked:
            step = ast.withitem(ast.parse("traceml.trace_step(model)", mode="eval").body)
            loop.body = [ast.With([step], loop.body)]
    tree.body[:0] = ast.parse("import traceml_ai as traceml; traceml.init(mode='auto')").body
    return ast.unparse(ast.fix_missing_locations(tree))


def _free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


def run(job: Job, directory: Path) -> None:
    with tempfile.TemporaryDirectory() as copies:
        script = job.file
        if marked_lines(script.read_text(), "training loop"):
            for file in JOBS.glob("*.py"):
                Path(copies, file.name).write_text(file.read_text())
            script = Path(copies, script.name)
            script.write_text(instrument(script.read_text()))
        master, aggregator = _free_ports()
        options = [
            "--mode=summary",
            f"--logs-dir={directory}",
            "--run-name=logs",
            "--master-addr=127.0.0.1",
            f"--master-port={master}",
            "--aggregator-bind-host=127.0.0.1",
            f"--aggregator-port={aggregator}",
        ]
        launch(["-m", "traceml_ai.launcher.cli", "run", *options, str(script)], directory)


def read(job: Job, directory: Path) -> Verdict:
    # Its launcher may print more after the job's exception, so only the summary is required then.
    if job.fatal_error is None:
        check(directory)
    summary = json.loads((directory / "logs" / "final_summary.json").read_text())
    primary = summary["primary_diagnosis"]
    kinds = set(_PRIMARY.get(primary["kind"], ()))
    for section in ("system", "process", "step_memory"):
        for issue in [summary[section]["diagnosis"], *summary[section]["issues"]]:
            kinds.update(_SECTIONS.get(issue["kind"], ()))
    text = json.dumps([primary, summary["step_time"]["diagnosis"]])
    if _WORSENING.search(text):
        kinds.add("slowdown")
    return Verdict(
        name=primary["kind"],
        is_alarm=primary["severity"] != "info",
        kinds=frozenset(kinds),
        locations=tuple(re.findall(r"[\w./-]+\.py:\d+", text)),
    )
