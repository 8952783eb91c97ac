"""Runs a job under TraceML, and reads its verdict."""

import ast
import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from catalog import Job, marked_lines
from launch import launch

NOTES = """\
TraceML is credited with a cause if any of its diagnoses has the line or one of the words.
Only a primary verdict of warning or critical severity is an alarm.
It finds no steps in a plain loop, so it runs a copy with init() and trace_step()."""


@dataclass(frozen=True)
class Verdict:
    name: str
    is_alarm: bool
    names_cause: bool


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


def run(job: Job, arguments: list[str], directory: Path) -> None:
    with tempfile.TemporaryDirectory() as copies:
        shutil.copytree(job.file.parent, copies, dirs_exist_ok=True)
        script = Path(copies, job.file.name)
        script.write_text(instrument(script.read_text()))
        launcher = Path(__file__).parent.with_name("under_traceml.py")
        launch([str(launcher), str(directory), str(script), *arguments], directory)


def read(job: Job, directory: Path) -> Verdict:
    summary = json.loads((directory / "logs" / "final_summary.json").read_text())
    primary = summary["primary_diagnosis"]
    sections = [summary[name] for name in ("step_time", "system", "process", "step_memory")]
    text = " ".join(_words_in([primary, *(each["diagnosis"] for each in sections)]))
    locations = [None, *re.findall(r"[\w./-]+\.py:\d+", text)]
    names_cause = any(job.is_named_by(location, text) for location in locations)
    return Verdict(primary["kind"], primary["severity"] != "info", names_cause)


def _words_in(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [word for each in value for word in _words_in(each)]
    return [value] if isinstance(value, str) else []
