"""Runs jobs with a fault and their fixed forms, and scores what recscope and TraceML say.

catalog.py says how to add a job.
"""

import argparse
import fnmatch
import importlib
import importlib.util
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import traceml_peer
from catalog import Harm, Job, find_jobs
from launch import HUNG, check, launch

_TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
_FATAL_ERRORS = {Harm.OUT_OF_MEMORY: "can't allocate memory", Harm.HANG: HUNG}


@dataclass
class Outcome:
    """What was said of one form of a job."""

    seconds: float = 0
    findings: Sequence[Any] = ()
    opportunities: Sequence[Any] = ()
    verdict: traceml_peer.Verdict | None = None
    failures: dict[str, str] = field(default_factory=dict)  # The keys are profilers' names.


@dataclass
class Result:
    job: Job
    faulty: Outcome  # That of a healthy job is empty.
    healthy: Outcome

    @property
    def answer(self) -> Any:
        return next(iter([*self.faulty.findings, *self.faulty.opportunities]), None)

    @property
    def names_cause(self) -> bool:
        first = self.answer
        return first is not None and self.job.is_named_by(
            first.location, f"{first.kind} {first.text} {first.advice}"
        )

    @property
    def cost_error(self) -> float | None:
        """How far the stated cost is from what the fix gave back, as a share of the latter."""
        if self.job.harm is not Harm.TIME or not self.names_cause or not self.answer.cost_ns:
            return None
        return float(self.answer.cost_ns / 1e9 / (self.faulty.seconds - self.healthy.seconds) - 1)


def _measure(job: Job, harm: Harm, directory: Path, options: argparse.Namespace) -> Outcome:
    ours, theirs = directory / "recscope", directory / "traceml"
    arguments = ["fixed"] * (harm is not job.harm)
    with_peer = not options.no_traceml and job.ranks == 1 and job.harm is not Harm.HANG
    if not options.rescore:
        launcher = [*_TORCHRUN, f"--nproc-per-node={job.ranks}"] * (job.ranks > 1)
        command = ["-m", "recscope", "run", "-q", "-o", str(ours / "recording"), *job.options]
        launch([*command, *launcher, str(job.file), *arguments], ours, hangs=harm is Harm.HANG)
        if with_peer:
            traceml_peer.run(job, arguments, theirs)

    # A failure with one job is that job's result, and the others still run.
    outcome = Outcome()
    try:
        check(ours, _FATAL_ERRORS.get(harm))
        run = importlib.import_module("recscope").load(ours / "recording")
        # Imports vary from run to run by as much as some of the faults cost.
        outcome.seconds = sum(ns for stage, ns in run.stages().items() if stage != "startup") / 1e9
        outcome.findings, outcome.opportunities = run.findings(), run.opportunities()
    except Exception as error:
        outcome.failures["recscope"] = f"{type(error).__name__}: {error}"
    if with_peer:
        try:
            outcome.verdict = traceml_peer.read(job, theirs)
        except Exception as error:
            outcome.failures["TraceML"] = f"{type(error).__name__}: {error}"
    return outcome


def _fastest(job: Job, harm: Harm, directory: Path, options: argparse.Namespace) -> Outcome:
    """Other load on the machine only ever adds time, so the fastest run is the truest."""
    runs = range(1, 1 + (options.runs if job.harm is Harm.TIME else 1))
    outcomes = [_measure(job, harm, directory / str(number), options) for number in runs]
    return min(outcomes, key=lambda outcome: outcome.seconds)


_ROW = "{:<42}{:>7}{:>7}  {:<20}{:<8}{:>6}  {}"
_HEADER = _ROW.format("job", "as is", "fixed", "first answer", "cause", "cost", "")


def _row(result: Result) -> str:
    answer, outcomes = result.answer, (result.faulty, result.healthy)
    cause = "named" if result.names_cause else "OTHER" if answer else "MISSED"
    cells = [f"{each.seconds:.1f} s" if each.seconds else "" for each in outcomes]
    cells += [answer.kind if answer else "", "" if result.job.harm is Harm.NONE else cause]
    cells += ["" if result.cost_error is None else f"{result.cost_error:+.0%}"]
    cells += [", ".join(each.verdict.name for each in outcomes if each.verdict)]
    lines = [_ROW.format(result.job.name, *cells).rstrip()]
    if answer and not result.names_cause:
        lines.append(f"    It says: {answer.text} {answer.advice}")
    lines += [f"    Without a fault: {each.text}" for each in result.healthy.findings]
    lines += [f"    {who} failed: {why}" for each in outcomes for who, why in each.failures.items()]
    return "\n".join(lines)


def _print_totals(results: Sequence[Result], with_peer: bool) -> int:
    """Print the totals, and return the number of targets that were missed."""
    layout = "{:<58}{:>10}{:>10}  {}"
    missed = 0

    def show(
        what: str,
        among: Sequence[Result],
        holds: Callable[[Result], object],
        least_percent: int | None = None,
    ) -> None:
        nonlocal missed
        groups = [[each for each in among if each.job.is_blind == blind] for blind in (True, False)]
        counts = [(sum(bool(holds(each)) for each in group), len(group)) for group in groups]
        target = ""
        if least_percent is not None:
            is_met = all(100 * count >= least_percent * of for count, of in counts)
            missed += not is_met
            target = f"{least_percent}%: {'met' if is_met else 'MISSED'}"
        print(layout.format(f"  {what}", *(f"{n} of {of}" for n, of in counts), target).rstrip())

    def has_run(profiler: str) -> Callable[[Result], bool]:
        return lambda r: profiler not in r.faulty.failures | r.healthy.failures

    faults = [each for each in results if each.job.harm is not Harm.NONE]
    costed = [each for each in faults if each.cost_error is not None]
    print(f"\n{layout.format('recscope', 'blind', 'known', 'target')}")
    show("The first answer names the cause", faults, lambda r: r.names_cause, 80)
    show("It names the cause or nothing", faults, lambda r: r.names_cause or not r.answer, 100)
    show("The cost is within a third", costed, lambda r: abs(r.cost_error or 0) <= 1 / 3, 80)
    show("There is no finding without a fault", results, lambda r: not r.healthy.findings, 100)
    show("Both forms ran", results, has_run("recscope"), 100)
    if with_peer:
        print("TraceML, on the jobs of one process that end")
        ours = [r for r in results if r.job.ranks == 1 and r.job.harm is not Harm.HANG]
        faults = [each for each in ours if each.job.harm is not Harm.NONE]
        show("It names the cause", faults, lambda r: (v := r.faulty.verdict) and v.names_cause)
        show("It raises an alarm", faults, lambda r: (v := r.faulty.verdict) and v.is_alarm)
        show("It does so without a fault", ours, lambda r: (v := r.healthy.verdict) and v.is_alarm)
        show("Both forms ran", ours, has_run("TraceML"))
        print(f"\n{traceml_peer.NOTES}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark diagnosis", description=__doc__)
    parser.add_argument("--jobs", nargs="+", metavar="NAME", help="names, or patterns as blind/*")
    parser.add_argument("--no-traceml", action="store_true", help="run only recscope")
    parser.add_argument(
        "--runs", type=int, default=1, metavar="N", help="score the fastest of N runs of each form"
    )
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
                faulty = Outcome()
                if job.harm is not Harm.NONE:
                    faulty = _fastest(job, job.harm, directory / "faulty", options)
                healthy = _fastest(job, Harm.NONE, directory / "healthy", options)
                results.append(Result(job, faulty, healthy))
                print(_row(results[-1]), flush=True)
    if (missed := _print_totals(results, with_peer)) and options.strict:
        raise SystemExit(f"targets missed: {missed}")


if __name__ == "__main__":
    main()
