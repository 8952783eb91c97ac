"""`recscope migrate`."""

import argparse
import functools
import sys

from recscope._commands import arguments
from recscope._legacy.report import MigrationError

# As for grep and diff, 1 is an answer and 2 is trouble.
_HAS_LEGACY_CALLS = 1
_FAILED = 2


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "migrate",
        usage="%(prog)s (OLD NEW | --check OLD)",
        help="rewrite a TorchScript archive to use no legacy tensor handles",
        description="Rewrite a TorchScript archive to use object handles for tensor handles.",
        epilog="Exit status: 0 on success, 1 if --check finds legacy calls, 2 on an error.",
    )
    parser.add_argument("old", metavar="OLD", help="the archive to read; it is never changed")
    parser.add_argument("new", metavar="NEW", nargs="?", help="the archive to write")
    parser.add_argument("--check", action="store_true", help="only list the legacy calls in OLD")
    parser.set_defaults(run=functools.partial(_run, parser))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.check == (options.new is not None):
        parser.error("give either OLD NEW or --check OLD")
    try:
        return _check(options.old) if options.check else _migrate(options.old, options.new)
    except MigrationError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename or options.old}: {error.strerror or error}"
    print(f"{parser.prog}: {message}", file=sys.stderr)
    return _FAILED


def _check(path: str) -> int:
    from recscope._legacy.migration import find_uses

    uses = find_uses(path)
    for use in uses:
        print(use)
    if not uses:
        print(f"{path}: no legacy calls")
        return 0
    convertible = sum(use.reason is None for use in uses)
    print(f"{path}: legacy calls: {len(uses)} found, {convertible} convertible")
    return _HAS_LEGACY_CALLS


def _migrate(old: str, new: str) -> int:
    from recscope._legacy.migration import migrate_quietly

    report = migrate_quietly(old, new)
    for use in report.left:
        print(f"warning: {use}", file=sys.stderr)
    print(f"{new}: {report}")
    return 0
