"""The `recscope` command. Each subcommand is a module with `add_to(commands)`."""

import argparse
from collections.abc import Sequence

from recscope import __version__
from recscope._legacy import command as migrate


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="recscope")
    parser.add_argument("--version", action="version", version=f"recscope {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    migrate.add_to(commands)
    options = parser.parse_args(argv)
    status: int = options.run(options)
    return status
