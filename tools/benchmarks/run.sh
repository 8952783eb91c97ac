#!/usr/bin/env bash
# Runs the benchmarks from Bazel's runfiles: run.sh PYTHON [SUITE...]
set -euo pipefail
export PYTHONPATH="$PWD/python:$PWD/examples" PYTHONDONTWRITEBYTECODE=1
exec "$1" tools/benchmarks/run.py "${@:2}"
