"""`recscope stacks`."""

import argparse

from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._views.stacks import print_stacks


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "stacks",
        help="show what each thread is inside",
        description="Show the scopes that each thread is inside, and for how long, whether its "
        "process is alive or dead. Ranks that are in the same place are shown together.",
    )
    arguments.add_recording(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    print_stacks(
        read(options.directory, options.rank, options.attempt), has_every_rank=options.rank is None
    )
    return 0
