"""A job with no labels has its autograd nodes unobserved, until something needs them."""

import contextlib
import threading

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import recscope
from recordings import SlowBackward, stats, unmarked_backward
from recscope import record_function
from support import finish, fork


def slow_loss(log):
    return SlowBackward.apply(torch.ones(2, requires_grad=True), log).sum()


def train_unlabelled(steps=6, in_backward=lambda: None):
    weight = torch.ones(2, requires_grad=True)
    weight.register_hook(lambda _: in_backward())
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for batch in torch.utils.data.DataLoader(torch.ones(steps, 2)):
        (weight * batch).sin().cos().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_each_pass_is_unattributed_time(tmp_path):
    log = []
    with recscope.record(tmp_path):
        train_unlabelled()
        slow_loss(log).backward()
    assert stats(tmp_path)["(unattributed)"].backward_ns >= log[0]


@pytest.mark.parametrize(("options", "is_seen"), [({}, False), ({"memory": True}, True)])
def test_an_unmarked_pass_shows_whether_nodes_are_seen(tmp_path, options, is_seen):
    with recscope.record(tmp_path, **options):
        train_unlabelled()
        before = stats(tmp_path)["(unattributed)"].backward_ns
        unmarked_backward(slow_loss([]))
    assert (stats(tmp_path)["(unattributed)"].backward_ns > before) == is_seen


@pytest.mark.parametrize("label", [record_function, torch.profiler.record_function])
def test_the_first_label_is_charged_however_late_it_comes(tmp_path, label):
    log = []
    with recscope.record(tmp_path):
        train_unlabelled()
        with label("late"):
            loss = slow_loss(log)
        loss.backward()
    assert stats(tmp_path)["late"].backward_ns >= log[0]


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_forward_pass_in_one_of_pytorchs_own_labels_is_charged_to_it(tmp_path, is_inside):
    log = []
    with recscope.record(tmp_path):
        train_unlabelled()
        with record_function("Optimizer.step#Mine.step"):
            loss = slow_loss(log)
            if is_inside:
                loss.backward()
        if not is_inside:
            loss.backward()
    assert stats(tmp_path)["Optimizer.step#Mine.step"].backward_ns >= log[0]


def test_a_reentrant_checkpoints_rerun_is_seen_from_the_second_pass_on(tmp_path):
    with recscope.record(tmp_path):
        for _ in range(2):
            x = torch.ones(2, requires_grad=True)
            checkpoint(torch.sin, x, use_reentrant=True).sum().backward()
    assert stats(tmp_path)["(unattributed)"].rerun_ns > 0


def test_a_child_that_is_forked_meanwhile_charges_its_labels(tmp_path):
    def work():
        with record_function("child"):
            loss = slow_loss([])
        torch.autograd.backward(loss)

    with recscope.record(tmp_path):
        train_unlabelled()
        finish(fork(work))
    assert stats(tmp_path)["child"].backward_ns >= 20_000_000


def test_other_observers_still_see_the_nodes(tmp_path):
    seen = []
    with recscope.record(tmp_path), recscope.observe(seen.append, kinds=["backward"]):
        train_unlabelled()
    assert [event.name for event in seen].count("SinBackward0") == 6


def label_once(label, name="in backward"):
    with label(name):
        pass


def on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def as_libtorch_does(name):
    """RECORD_USER_SCOPE, which goes through no code of recscope's."""
    handle = torch._C._autograd._record_function_with_args_enter(name)
    torch._C._autograd._record_function_with_args_exit(handle)


@pytest.mark.parametrize("label", [record_function, torch.profiler.record_function])
@pytest.mark.parametrize("where", [lambda f: f(), on_a_thread, lambda f: finish(fork(f))])
@pytest.mark.parametrize("has_an_observer", [False, True])
def test_no_label_is_lost_in_a_pass_that_nothing_observes(tmp_path, label, where, has_an_observer):
    with recscope.record(tmp_path), contextlib.ExitStack() as stack:
        if has_an_observer:
            stack.enter_context(recscope.observe(lambda _: None))
        train_unlabelled()
        train_unlabelled(5, lambda: where(lambda: label_once(label)))
    assert stats(tmp_path)["in backward"].count == 5


def test_no_label_is_lost_on_a_thread_that_races_with_the_passes(tmp_path):
    name, count, is_over = "Optimizer.zero_grad#Mine", 0, threading.Event()

    def open_labels():
        nonlocal count
        while not is_over.wait(0.0001):
            label_once(record_function, name)
            count += 1

    with recscope.record(tmp_path):
        (thread := threading.Thread(target=open_labels)).start()
        train_unlabelled(1000)
        is_over.set()
        thread.join()
    assert stats(tmp_path)[name].count == count


def test_libtorchs_own_scopes_count_in_every_pass_if_they_are_in_the_first(tmp_path):
    with recscope.record(tmp_path):
        train_unlabelled(10, lambda: as_libtorch_does("in backward"))
    assert stats(tmp_path)["in backward"].count == 10


def test_libtorchs_own_scopes_are_found_within_17_passes_however_late_they_begin(tmp_path):
    with recscope.record(tmp_path):
        train_unlabelled(40)
        train_unlabelled(30, lambda: as_libtorch_does("in backward"))
    assert stats(tmp_path)["in backward"].count > 30 - 17


@pytest.mark.parametrize("fails", [False, True])
def test_the_callback_is_withdrawn_only_while_a_pass_lasts(tmp_path, fails):
    def hook():
        as_libtorch_does("in backward")
        if fails:
            raise ValueError

    with recscope.record(tmp_path):
        train_unlabelled()
        weight = torch.ones(2, requires_grad=True)
        weight.register_hook(lambda _: hook())
        with contextlib.suppress(ValueError):
            weight.sum().backward()
        as_libtorch_does("after it")
    assert stats(tmp_path).keys() & {"in backward", "after it"} == {"after it"}
