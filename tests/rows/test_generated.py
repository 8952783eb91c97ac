"""Random programs of scopes, threads, generators, tasks, checkpoints and backward passes."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_each_row_is_the_models_and_the_columns_add_up_to_the_wall_time(tmp_path):
    clock = (HERE / "fake_clock.so").absolute()
    seeds = os.environ.get("RECSCOPE_TEST_SEEDS", "60")
    command = [sys.executable, HERE / "programs.py", clock, tmp_path, "0", seeds]
    environment = os.environ | {"LD_PRELOAD": str(clock)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
