"""`recscope build`."""

import argparse
import os
import sys

from recscope._commands import arguments
from recscope._plugin.loader import build_plugin


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "build",
        help="build the plugin ahead of time, and print its path",
        description="Print the path of the plugin for the installed torch. "
        "If there is none, build it first, as importing recscope would.",
    )
    parser.add_argument(
        "--force", action="store_true", help="build it again, though the cache has one"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    plugin = build_plugin(options.force)
    sys.stdout.buffer.write(os.fsencode(plugin) + b"\n")
    return 0
