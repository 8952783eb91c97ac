"""Finds the jobs, and reads what is true of each from its comments.

A job is a file in jobs/ with one of these comments. It runs as `python FILE`.

    # expect: nothing        The job is healthy.
    # expect: KIND           It has one fault, which should give a finding of this kind.
    # expect: KIND, blind    The same, and it was written without sight of the rules.

A job of several ranks runs under torchrun, and has a second comment.

    # ranks: N               It has so many. Any fault is not one rank's.
    # ranks: N, late R       The finding must name rank R.

A job that needs options of `recscope run` lists them.

    # options: --memory

A job that expects out_of_memory must die of a failed allocation. Every other job must succeed.

Two more comments go at the end of a line of code.

    # planted                The finding may give any line of this statement as its location.
    # training loop          TraceML is told that this loop's body is a step of `model`.

A job measures its fault's cost with jobs/meter.py.
"""

import ast
import io
import re
import tokenize
from dataclasses import dataclass, replace
from pathlib import Path

JOBS = Path(__file__).resolve().parent / "jobs"
KINDS = {
    "cpu_contention",
    "gc",
    "hot_spot",
    "input_bound",
    "memory_growth",
    "out_of_memory",
    "recompiles",
    "slowdown",
    "stall",
    "straggler",
}
# A collection has a line only if the job asks for it.
_MAY_LACK_A_LINE = {"cpu_contention", "gc", "memory_growth"}


@dataclass(frozen=True)
class Job:
    file: Path
    kind: str | None  # A healthy job has none.
    is_blind: bool
    lines: frozenset[int]
    options: tuple[str, ...] = ()
    ranks: int = 1
    late_rank: int | None = None

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def fatal_error(self) -> str | None:
        """A part of the message of the exception that should end the job, if one should."""
        return "can't allocate memory" if self.kind == "out_of_memory" else None

    def is_planted_at(self, location: str | None) -> bool:
        file, _, line = (location or "").rpartition(":")
        return line.isdigit() and int(line) in self.lines and Path(file).resolve() == self.file


def marked_lines(source: str, marker: str) -> set[int]:
    """Return the numbers of the lines that have the comment `# marker`."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return {
        token.start[0]
        for token in tokens
        if token.type == tokenize.COMMENT and marker in map(str.strip, token.string.split("#"))
    }


def _planted_lines(source: str) -> frozenset[int]:
    lines = marked_lines(source, "planted")
    for node in ast.walk(ast.parse(source)):
        # The marker on a loop or a branch does not cover its body.
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if not lines.isdisjoint(span):
                lines.update(span)
    return frozenset(lines)


def _read(file: Path) -> Job | None:
    source = file.read_text()
    comment = re.search(r"^# expect:(.*)$", source, re.MULTILINE)
    if comment is None:
        if marked_lines(source, "planted"):
            raise SystemExit(f"{file} has a planted line but no `# expect:` comment")
        return None
    kind, *flags = map(str.strip, comment[1].split(","))
    if kind not in {*KINDS, "nothing"} or flags not in ([], ["blind"]):
        raise SystemExit(f"{file}: `{comment[0]}` is not `# expect: nothing` or `KIND[, blind]`")
    lines = _planted_lines(source)
    if not lines and kind not in {*_MAY_LACK_A_LINE, "nothing"}:
        raise SystemExit(f"{file} expects {kind} but has no line marked `# planted`")
    job = Job(file.resolve(), None if kind == "nothing" else kind, bool(flags), lines)
    if options := re.search(r"^# options:(.*)$", source, re.MULTILINE):
        job = replace(job, options=tuple(options[1].split()))
    if ranks := re.search(r"^# ranks: (\d+)(?:, late (\d+))?$", source, re.MULTILINE):
        return replace(job, ranks=int(ranks[1]), late_rank=int(ranks[2]) if ranks[2] else None)
    return job


def find_jobs() -> list[Job]:
    """Return the healthy jobs, then the blind faults, then the others."""
    jobs = filter(None, map(_read, JOBS.glob("*.py")))
    return sorted(jobs, key=lambda job: (job.kind is not None, not job.is_blind, job.name))
