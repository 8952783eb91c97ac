"""Programs that reach into the interpreter, or into what recscope wraps."""

import copy
import importlib
import inspect
import io
import os
import pickle
import shutil
import subprocess
import tracemalloc
import unittest
import venv
from pathlib import Path
from unittest import mock

import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset

from programs import Net, batch, gradients, program, used


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"{name} is not installed") from None


@program
def a_loader_warns_that_it_cannot_pin_memory():
    return list(DataLoader([1, 2], pin_memory=True)), used(Net()).state_dict()


@program
def tracemalloc_starts_and_stops():
    model = Net()
    for _ in range(100):
        tracemalloc.start()
        model(batch()).sum().backward()
        words = [str(i) for i in range(3000)]
        tracemalloc.stop()
    return gradients(model), len(words)


def work_that_switches(switch):
    """Return functions that call `switch` inside each kind of wrapper."""

    class Stream(IterableDataset):
        def __iter__(self):
            switch()
            return iter(range(3))

    class Slow(io.BytesIO):
        def flush(self):
            switch()

    class Switching(Net):
        def forward(self, x):
            switch()
            return super().forward(x)

    def save():
        torch.save(batch(), file := Slow(), _use_new_zipfile_serialization=False)
        return len(file.getvalue()) > 0

    def save_archive():
        torch.save(batch(), file := Slow())
        return len(file.getvalue()) > 0

    model = Switching()
    return [lambda: list(DataLoader(Stream())), save, save_archive, lambda: model(batch())] * 2


@program
def greenlets_switch_inside_wrapped_functions():
    greenlet, results = library("greenlet"), []
    works = work_that_switches(greenlet.getcurrent().switch)
    pending = [greenlet.greenlet(lambda work=work: results.append(work())) for work in works]
    while pending := [each for each in pending if not each.dead]:
        for each in pending:
            each.switch()
    return results, used(Net()).state_dict()


@program
def gevent_tasks():
    gevent = library("gevent")
    tasks = [gevent.spawn(work) for work in work_that_switches(lambda: gevent.sleep(0.001))]
    gevent.joinall(tasks, raise_error=True)
    return [task.value for task in tasks], used(Net()).state_dict()


@program
def wrapped_functions_stay_functions():
    used(Net())
    found = {}
    for owner, name in [
        (DataLoader, "_get_iterator"),
        (torch.amp.GradScaler, "_maybe_opt_step"),
        (torch.autograd, "_engine_run_backward"),
        (torch.utils.data._utils.worker, "_worker_loop"),
        (torch.serialization, "_save"),
        (torch.serialization, "_open_zipfile_writer"),
        (torch.nn.Module, "_replicate_for_data_parallel"),
    ]:
        function = getattr(owner, name)
        with mock.patch.object(owner, name, autospec=True) as stand_in:
            is_mocked_as_a_function = inspect.isfunction(stand_in)
        found[name] = [
            is_mocked_as_a_function,
            inspect.isfunction(function),
            inspect.isfunction(inspect.getattr_static(owner, name)),
            str(inspect.signature(function)),
            inspect.getfullargspec(function).args,
            inspect.getsource(function).encode(),
            function.__qualname__,
            pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function,
        ]
    loader = DataLoader([1])
    with mock.patch.object(DataLoader, "_get_iterator", autospec=True) as stand_in:
        stand_in.side_effect = lambda self: iter([self is loader])
        return found, list(loader), inspect.ismethod(loader._get_iterator)


@program
def a_checkpoint_that_raises_as_it_reruns():
    model, calls = Net(), []

    def region(x):
        calls.append(1)
        if len(calls) > 1:
            raise KeyError("again")
        return model(x)

    try:
        checkpoint(region, batch(), use_reentrant=False).sum().backward()
    except KeyError as error:
        return repr(error)
    raise AssertionError("it did not rerun")


@program
def a_child_with_another_python():
    used(Net())
    venv.create("other", symlinks=True)
    Path("other/torch.py").touch()  # It stands for that environment's.
    # It keeps the start of PYTHONPATH, and not the entries that lead to recscope.
    entries = [each for each in os.environ["PYTHONPATH"].split(":") if "startup" in each]
    output = subprocess.check_output(
        ["bin/python", "-c", "import sys, torch; print('recscope' in sys.modules)"],
        cwd="other",
        env=os.environ | {"PYTHONPATH": ":".join(entries)},
        stderr=subprocess.STDOUT,
    )
    shutil.rmtree("other")
    return output.decode()
