"""Runs healthy jobs and jobs with a planted fault, and scores recscope's findings and TraceML's.

catalog.py says how to add a job.
"""

import argparse
import fnmatch
import importlib
import importlib.util
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import traceml_peer
from catalog import Job, find_jobs
from launch import check, launch

NAMED_PERCENT = 90
COST_TOLERANCE = 0.15
_TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@dataclass
class Result:
    job: Job
    planted_ns: int | None = None
    training_ns: int | None = None
    findings: Sequence[Any] = ()
    verdict: traceml_peer.Verdict | None = None
    failures: dict[str, str] = field(default_factory=dict)  # The keys are profilers' names.

    @property
    def names_kind(self) -> bool:
        first = self.findings[0] if self.findings else None
        return first is not None and (first.kind, first.rank) == (self.job.kind, self.job.late_rank)

    @property
    def names_cause(self) -> bool:
        return self.names_kind and (
            not self.job.lines or self.job.is_planted_at(self.findings[0].location)
        )

    @property
    def costed(self) -> Any:
        """The first finding of the planted kind, if there is one and the job measured its cost."""
        of_the_kind = (finding for finding in self.findings if finding.kind == self.job.kind)
        return next(of_the_kind, None) if self.planted_ns else None

    @property
    def cost_error(self) -> float | None:
        if self.costed is None or self.costed.cost_ns is None:
            return None
        return float(self.costed.cost_ns / self.planted_ns - 1)

    @property
    def is_cost_right(self) -> bool:
        return self.cost_error is not None and abs(self.cost_error) <= COST_TOLERANCE

    @property
    def peer_names_kind(self) -> bool:
        return self.verdict is not None and self.job.kind in self.verdict.kinds

    @property
    def peer_names_cause(self) -> bool:
        locations = self.verdict.locations if self.verdict else ()
        return self.peer_names_kind and (
            not self.job.lines or any(map(self.job.is_planted_at, locations))
        )


def _measure(job: Job, directory: Path, *, with_peer: bool, rescore: bool) -> Result:
    ours, theirs = directory / "recscope", directory / "traceml"
    with_peer = with_peer and job.ranks == 1
    if not rescore:
        program = [*_TORCHRUN, f"--nproc-per-node={job.ranks}"] * (job.ranks > 1) + [str(job.file)]
        options = ["-q", "-o", str(ours / "recording"), *job.options]
        launch(["-m", "recscope", "run", *options, *program], ours)
        if with_peer:
            traceml_peer.run(job, theirs)

    # A failure with one job is that job's result, and the others still run.
    result = Result(job)
    try:
        check(ours, job.fatal_error)
        truths = [json.loads(file.read_text()) for file in ours.glob("truth-*.json")]
        result.planted_ns = sum(truth["cost_ns"] or 0 for truth in truths) or None
        result.training_ns = max(truth["training_ns"] for truth in truths)
        recscope = importlib.import_module("recscope")
        result.findings = list(recscope.load(ours / "recording").findings())
    except Exception as error:
        result.failures["recscope"] = f"{type(error).__name__}: {error}"
    if with_peer:
        try:
            result.verdict = traceml_peer.read(job, theirs)
        except Exception as error:
            result.failures["TraceML"] = f"{type(error).__name__}: {error}"
    return result


_ROW = "{:<28}{:<16}{:>12}  {:<16}{:<7}{:>6}{:>6}  {:<8}{}"
_HEADER = _ROW.format("job", "planted", "its cost", "first finding", "line", "cost", "more", "", "")


def _row(result: Result) -> str:
    job, findings, verdict = result.job, result.findings, result.verdict
    planted = line = cost = peer = ""
    if result.planted_ns and result.training_ns:
        planted = f"{result.planted_ns / 1e9:.1f} s, {result.planted_ns / result.training_ns:.0%}"
    if job.lines and findings:
        location = findings[0].location
        line = "right" if job.is_planted_at(location) else "wrong" if location else "none"
    if result.costed is not None:
        cost = "none" if result.cost_error is None else f"{result.cost_error:+.0%}"

    if job.kind is None:
        is_right = not findings and "recscope" not in result.failures
    else:
        is_right = result.names_cause and (result.costed is None or result.is_cost_right)
    if verdict and job.kind is None:
        peer = f"{verdict.name}: {'false alarm' if verdict.is_alarm else 'no alarm'}"
    elif verdict:
        named = "names it" if result.peer_names_cause else "names it, without its line"
        peer = f"{verdict.name}: {named if result.peer_names_kind else 'misses it'}"

    cells = [job.name, job.kind or "nothing", planted, findings[0].kind if findings else "none"]
    cells += [line, cost, str(len(findings[1:]) or ""), "ok" if is_right else "WRONG", peer]
    lines = [_ROW.format(*cells).rstrip()]
    lines += [f"    {profiler} failed: {why}" for profiler, why in result.failures.items()]
    if not is_right:
        lines += [f"    {found.kind} at {found.location}: {found.text}" for found in findings]
    return "\n".join(lines)


def _print_totals(results: Sequence[Result], with_peer: bool) -> int:
    """Print the totals, and return the number of targets that were missed."""
    healthy = [result for result in results if result.job.kind is None]
    faults = [result for result in results if result.job.kind is not None]
    costed = [result for result in faults if result.costed is not None]
    layout = "{:<58}{:>10}{:>10}{:>10}  {}"
    missed = 0

    def shares(among: Sequence[Result], is_right: Callable[[Result], bool]) -> list[str]:
        blind = [result for result in among if result.job.is_blind]
        others = [result for result in among if not result.job.is_blind]
        groups = [blind, others, among]
        return [f"{sum(map(is_right, g))} of {len(g)}" if g else "-" for g in groups]

    def show(what: str, cells: Sequence[str], target: str = "", is_met: bool = True) -> None:
        nonlocal missed
        missed += not is_met
        outcome = f"{target:<14}{'met' if is_met else 'MISSED'}" if target else ""
        print(layout.format(what, *cells, outcome).rstrip())

    print()
    print(layout.format("recscope", "blind", "other", "all", "target"))
    if faults:
        show("  The first finding names the cause", shares(faults, lambda r: r.names_kind))
        show(
            "  It also gives the line, where there is one",
            shares(faults, lambda r: r.names_cause),
            f"at least {NAMED_PERCENT}%",
            100 * sum(r.names_cause for r in faults) >= NAMED_PERCENT * len(faults),
        )
    if costed:
        show(
            f"  A finding of the right kind has the cost within {COST_TOLERANCE:.0%}",
            shares(costed, lambda r: r.is_cost_right),
            "all",
            all(r.is_cost_right for r in costed),
        )
    if healthy:
        count = sum(len(r.findings) for r in healthy)
        show(
            f"  Findings on healthy jobs ({len(healthy)})", ["", "", str(count)], "none", not count
        )
    if failed := sum("recscope" in r.failures for r in results):
        show("  Runs that failed", ["", "", str(failed)], "none", False)

    if with_peer:
        print("TraceML, on the jobs of one process")
        healthy, faults = ([r for r in each if r.job.ranks == 1] for each in (healthy, faults))
        if faults:
            show("  The verdict names the cause", shares(faults, lambda r: r.peer_names_kind))
            show(
                "  It also gives the line, where there is one",
                shares(faults, lambda r: r.peer_names_cause),
            )
        if healthy:
            count = sum(r.verdict is not None and r.verdict.is_alarm for r in healthy)
            show(f"  Alarms on healthy jobs ({len(healthy)})", ["", "", str(count)])
        if failed := sum("TraceML" in r.failures for r in results):
            show("  Runs that failed", ["", "", str(failed)])
        print(f"\n{traceml_peer.NOTES}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark diagnosis", description=__doc__)
    parser.add_argument("--jobs", nargs="+", metavar="NAME", help="names, or patterns with *")
    parser.add_argument("--no-traceml", action="store_true", help="run only recscope")
    parser.add_argument("--keep", metavar="DIR", help="keep the recordings and output in DIR/JOB")
    parser.add_argument(
        "--rescore", action="store_true", help="score the runs in --keep's DIR, and run nothing"
    )
    parser.add_argument("--strict", action="store_true", help="fail if recscope misses a target")
    options = parser.parse_args()
    if options.rescore and not options.keep:
        parser.error("--rescore needs --keep DIR")

    jobs = find_jobs()
    names = [job.name for job in jobs]
    chosen: set[str] = set()
    for pattern in options.jobs or ["*"]:
        if not (matches := fnmatch.filter(names, pattern)):
            parser.error(f"no job matches {pattern}. The jobs are {', '.join(names)}")
        chosen.update(matches)
    with_peer = not options.no_traceml
    if with_peer and not options.rescore and not importlib.util.find_spec("traceml_ai"):
        parser.error("TraceML is missing. Install traceml-ai, or pass --no-traceml")

    print(f"{_HEADER}{'TraceML' if with_peer else ''}".rstrip(), flush=True)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        # Bazel runs this in a directory of its own, and names the one that it was called from.
        root = Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), options.keep or scratch)
        for job in jobs:
            if job.name in chosen:
                directory = root.resolve() / job.name
                results.append(
                    _measure(job, directory, with_peer=with_peer, rescore=options.rescore)
                )
                print(_row(results[-1]), flush=True)
    if (missed := _print_totals(results, with_peer)) and options.strict:
        raise SystemExit(f"targets missed: {missed}")


if __name__ == "__main__":
    main()
