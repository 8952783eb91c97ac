"""Runs a script under TraceML: under_traceml.py DIRECTORY SCRIPT [ARGUMENT...]."""

import os
import socket
import sys

if __name__ == "__main__":
    directory, script, *arguments = sys.argv[1:]
    with socket.socket() as master, socket.socket() as aggregator:
        master.bind(("127.0.0.1", 0))
        aggregator.bind(("127.0.0.1", 0))
        options = [
            "--mode=summary",
            f"--logs-dir={directory}",
            "--run-name=logs",
            "--master-addr=127.0.0.1",
            f"--master-port={master.getsockname()[1]}",
            "--aggregator-bind-host=127.0.0.1",
            f"--aggregator-port={aggregator.getsockname()[1]}",
        ]
    program = [script, "--args", *arguments] if arguments else [script]
    os.execv(
        sys.executable, [sys.executable, "-m", "traceml_ai.launcher.cli", "run", *options, *program]
    )
