"""recscope capture."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
from collections import Counter

import pytest

from commands import COMMAND, background, error_of, recscope, script, wait_for
from recscope import load, record

JOB = """
    import os, sys, time, torch, recscope
    home, rank = sys.argv[1], int(os.environ.get("RANK", 0))
    model = torch.nn.Sequential(torch.nn.Linear(16, 32 + rank), torch.nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    while True:
        with recscope.record_function('a "label"'):
            model(torch.rand(4, 16)).sum().backward()
        optimizer.step()
        open(f"{home}/started-{rank}", "w").close()
        time.sleep(0.005)
        while os.path.exists(f"{home}/pause"):
            time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A directory with the recording of two running ranks. The second takes no close-ups."""
    home = tmp_path_factory.mktemp("día uno")
    file = script(home, JOB)
    with contextlib.ExitStack() as jobs:
        for rank, options in enumerate([[], ["--no-close-ups"]]):
            command = [*COMMAND, "run", "-q", "-o", home / "run", *options, file, home]
            variables = {"RANK": str(rank), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
            jobs.enter_context(background(*command, env=os.environ | variables))
        wait_for(lambda: len(list(home.glob("started-*"))) == 2)
        yield home


def slices(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


def requests(home):
    return list((home / "run").glob(".*.capture"))


def test_each_rank_gives_its_next_steps_with_shapes_and_lines(home):
    result = recscope("capture", home / "run", "--steps", 4, "-o", home / "trace.json.gz")
    assert "4 steps of ranks 0-1" in result.stderr and requests(home) == []
    events = slices(gzip.decompress((home / "trace.json.gz").read_bytes()))
    products = [event for event in events if event["name"] == "aten::addmm"]
    assert Counter(event["args"]["shapes"] for event in products) == {
        "[32], [4, 16], [16, 32]": 4,
        "[33], [4, 16], [16, 33]": 4,
    }
    assert {(x["args"]["line"], x["args"]["layer"]) for x in products} == {
        (f"{home}/script.py:8", "Sequential > 0")
    }
    for product in products:
        end = product["ts"] + product["dur"]
        same = (x for x in events if x["pid"] == product["pid"] and x is not product)
        around = {x["name"] for x in same if x["ts"] <= product["ts"] and end <= x["ts"] + x["dur"]}
        assert {"forward", "Sequential", "0", "aten::linear", 'a "label"'} < around
    for pid in {event["pid"] for event in events}:
        numbers = [int(x["name"][5:]) for x in events if x["cat"] == "step" and x["pid"] == pid]
        assert numbers == list(range(numbers[0], numbers[0] + 4))
    assert sum(event["name"] == "AddmmBackward0" for event in events) >= 8
    assert load(home / "run").losses() == {}


def test_one_rank_and_a_request_that_a_killed_command_has_left(home):
    (home / "pause").touch()
    command = [*COMMAND, "capture", home / "run", "-o", home / "never.json"]
    with background(*command) as killed:
        wait_for(lambda: sum(each.read_bytes().count(b"\n") for each in requests(home)) == 4)
        killed.send_signal(signal.SIGKILL)
    (home / "pause").unlink()
    events = slices(recscope("capture", home / "run", "--rank", 1, "-o", "-").stdout)
    shapes = [event["args"]["shapes"] for event in events if event["name"] == "aten::addmm"]
    assert shapes == 3 * ["[33], [4, 16], [16, 33]"]
    for request in requests(home):
        request.unlink()


def test_with_no_step_it_says_so_and_leaves_the_output_as_it_was(home):
    (home / "pause").touch()
    (home / "kept.json").write_text("mine")
    try:
        error = error_of("capture", home / "run", "-o", home / "kept.json", "--timeout", 3)
    finally:
        (home / "pause").unlink()
    assert "no step came in 3 s" in error
    assert (home / "kept.json").read_text() == "mine" and requests(home) == []


def test_a_job_that_ends_meanwhile_gives_the_steps_that_it_had(tmp_path):
    import torch

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def train(steps):
        for _ in range(steps):
            model(torch.ones(4, 4)).sum().backward()
            optimizer.step()

    command = [*COMMAND, "capture", tmp_path, "--steps", 50, "-o", "-"]
    with contextlib.ExitStack() as stack:
        with record(tmp_path):
            train(5)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            capture = stack.enter_context(background(*command, **pipes))
            wait_for(lambda: any(x.read_bytes().endswith(b"\n\n") for x in tmp_path.glob(".*")))
            train(3)  # The first had begun already.
        output, said = capture.communicate(timeout=60)
    assert capture.returncode == 0 and "2 steps of pid" in said and "and not 50" in said
    assert sum(event["name"] == "aten::addmm" for event in slices(output)) == 2
    assert "has ended" in error_of("capture", tmp_path, "-o", tmp_path / "late.json")
