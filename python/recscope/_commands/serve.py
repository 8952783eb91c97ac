"""`recscope serve`."""

import argparse
import contextlib
import signal
import sys

from recscope._commands import arguments
from recscope._common.launchers import RUNS
from recscope._common.warning import warn
from recscope._reading.formatting import escape
from recscope._reading.snapshot import read_quietly


def _port(text: str) -> int:
    return arguments.below(2**16, text, "a port")


def _host(text: str) -> str:
    """An IPv6 address may be in brackets, as in a URL."""
    return arguments.name(text.removeprefix("[").removesuffix("]"))


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "serve",
        help="serve a live page, and metrics for Prometheus",
        description="Serve the page of a recording at /, and its metrics at /metrics.",
    )
    parser.add_argument(
        "directory",
        metavar="DIR",
        nargs="?",
        type=arguments.path,
        help=f"the recording, which need not exist yet; default: the latest run in {RUNS}",
    )
    parser.add_argument(
        "--host", type=_host, default="127.0.0.1", help="where to listen; default: %(default)s"
    )
    parser.add_argument(
        "--port", type=_port, default=9753, help="0 picks a free one; default: %(default)s"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    # These import prometheus_client and http.server, which would slow the start of every command.
    from recscope._views.live import Live
    from recscope._views.server import Server

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    live = Live(options.directory, read_quietly)
    with contextlib.closing(live), Server(options.host, options.port, live) as server:
        what = options.directory or f"the latest run in {RUNS}/"
        print(escape(f"Serving {what} at {server.url} and {server.url}metrics"), flush=True)
        if not server.is_local:
            warn("there is no password, so anyone who can reach this address can read the page")
        server.serve_forever()
    return 0
