"""`recscope diff`."""

import argparse

from recscope._analysis.diagnosis import diagnose
from recscope._analysis.diff import causes, settings
from recscope._analysis.diff.scopes import (
    STEP,
    batches_of,
    bytes_of,
    compare,
    compare_bytes,
    figures_of,
    for_equal_samples,
    judge,
    step_figures_of,
)
from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._common.output import file_path
from recscope._views import diff as view
from recscope._views import diff_page, terminal
from recscope._views.diff_sentences import sentences

_SLOWER = 1


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare two runs",
        description="Say which lines, layers and operators account for the change between two "
        "runs, and which settings differ. Then compare their steps and paths. Times are for a step "
        "or a call, so the runs need not be equally long.",
        epilog="Exit status: 0, 1 if --fail-above finds slower steps or paths, and 2 on an error.",
    )
    parser.add_argument("old", metavar="OLD", type=arguments.path, help="the run to compare with")
    parser.add_argument("new", metavar="NEW", type=arguments.path, help="the run to judge")
    arguments.add_selection(parser)
    parser.add_argument(
        "--by",
        choices=["mean", "p50", "p99", "total"],
        default="mean",
        help="default: mean. Backward and GPU time have no percentiles, and are left out of those",
    )
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        type=arguments.amount,
        help="exit with 1 if the mean step or a path has become slower by more than this",
    )
    parser.add_argument(
        "--min-share",
        metavar="PERCENT",
        type=arguments.amount,
        default=1.0,
        help="--fail-above passes a path that takes less of the new run than this (default: 1)",
    )
    parser.add_argument(
        "--steps",
        action="store_true",
        help="make --json and --fail-above about the mean step and its phases, not the paths",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument(
        "--html", metavar="FILE", type=arguments.name, help="write the runs side by side, as a page"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    if options.steps and (options.by != "mean" or options.depth or options.filter):
        raise ValueError("--steps compares mean steps, so it takes no --by, --depth or --filter")
    snapshots = read(options.old), read(options.new)
    chosen = [(each, each.select(options.depth, options.filter)) for each in snapshots]
    old, new = (figures_of(*each, options.by) for each in chosen)
    memory = compare_bytes(*(bytes_of(*each, options.by) for each in chosen))
    steps = [step_figures_of(each) for each in snapshots]
    before, after = map(batches_of, snapshots)
    old_samples, new_samples = before.samples, after.samples
    is_per_sample = settings.differ(old_samples, new_samples)
    factor = old_samples / new_samples if is_per_sample else 1
    if is_per_sample:
        steps[1] = {key: each._replace(ns=each.ns * factor) for key, each in steps[1].items()}
        new = new if options.by == "total" else for_equal_samples(old, new, before, after)
    if options.steps:
        if not all(steps):
            raise ValueError(f"the {'new' if steps[0] else 'old'} run has no steps to compare")
        old, new = steps
    changes = judged = compare(old, new)
    if all(steps) and not options.steps and not options.filter:
        judged = [*compare(*({STEP: each[STEP]} for each in steps)), *changes]
    elif options.fail_above is not None and not old.keys() & new.keys():
        raise ValueError("the runs have no path in common, so there is nothing to judge")
    if options.json:
        view.print_json(changes, [] if options.steps else memory)
    else:
        comparison = causes.compare(
            diagnose(snapshots[0]).leader, diagnose(snapshots[1]).leader, factor
        )
        facts = settings.side_by_side(*snapshots)
        said = sentences(comparison, facts, is_per_sample)
        phases, paths = compare(*steps) if all(steps) else [], [] if options.steps else changes
        if options.html:
            runs = list(zip((str(options.old), str(options.new)), snapshots, strict=True))
            with terminal.output(file_path(options.html)) as file:
                file.write(diff_page.render(runs, said, comparison, facts, phases, paths))
        else:
            terminal.print_sentences([*said, ""] if said else [], indent="    ")
            if is_per_sample:
                view.print_samples(old_samples, new_samples)
            if phases:
                view.print_steps(phases)
            if not options.steps:
                view.print_table(changes, snapshots, options.by)
                view.print_memory(memory)
    if options.fail_above is None:
        return 0
    verdict = judge(judged, options.fail_above, options.min_share)
    view.print_verdict(verdict, options.min_share)
    return _SLOWER if verdict.slower or verdict.added else 0
