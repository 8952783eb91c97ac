"""Each tensor is charged to the scope, the phase and the line that made it."""

import asyncio
import inspect
import json
import os
import threading
from collections import Counter

import numpy
import pytest
import torch

import recscope
from commands import recscope as command
from recordings import stats
from recscope import record, record_function

KIB, MIB = 2**10, 2**20


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def sizes(directory):
    rows = stats(directory).items()
    return {path: (r.allocated_bytes, r.live_bytes, r.peak_bytes) for path, r in rows}


def occasion(directory, kind):
    (device,) = json.loads(command("report", directory, "--json").stdout)["memory"]["devices"]
    return next(each for each in device["occasions"] if each["kind"] == kind)


def held(directory, kind, by):
    sums = Counter()
    for holder in occasion(directory, kind)["holders"]:
        if holder["path"] != ["(before the recording)"] or by == "use":
            sums[holder[by]] += holder["bytes"]
    return sums


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def test_rows_have_what_was_allocated_what_is_live_and_the_most_at_once(tmp_path):
    with record(tmp_path, memory=True), record_function("outer"):
        with record_function("twice"):
            block(300), block(0)
            block(200)
        with record_function("keeps"):
            kept = block(250)
        with record_function("nothing"):
            kept.zero_()
        block(100)
    assert sizes(tmp_path).items() >= {
        ("outer", (850, 250, 350)),
        ("outer/twice", (500, 0, 300)),
        ("outer/keeps", (250, 250, 250)),
        ("outer/nothing", (0, 0, 0)),
    }


def test_without_the_option_nothing_is_measured_even_after_a_recording_with_it(tmp_path):
    with record(tmp_path / "with", memory=True):
        grows = block(8)
    with record(tmp_path / "without"), record_function("a"):
        grows.resize_(MIB), block(MIB)
    assert sizes(tmp_path / "without") == {"a": (None, None, None)}
    assert json.loads(command("report", tmp_path / "without", "--json").stdout)["memory"] is None
    assert "peak" not in recscope.load(tmp_path / "without").table()


def test_a_free_may_come_on_another_thread_or_after_the_recording(tmp_path):
    with record(tmp_path / "first", memory=True):
        with record_function("a"):
            handed, outlives = [block(100)], [block(30), block(4)]
        thread = threading.Thread(target=handed.clear)
        thread.start()
        thread.join()
    outlives.pop()
    with record(tmp_path / "second", memory=True), record_function("b"):
        outlives.clear()
    assert sizes(tmp_path / "first")["a"] == (134, 34, 134)
    assert sizes(tmp_path / "second")["b"] == (0, 0, 0)


def test_memory_from_before_the_recording_is_shown_as_such(tmp_path):
    goes, stays = block(64 * MIB), block(32 * MIB)
    with record(tmp_path, memory=True):
        del goes
    allocated, live, peak = sizes(tmp_path)["(before the recording)"]
    assert (allocated, peak - live) == (0, 64 * MIB)
    assert len(stays) <= live < len(stays) + MIB
    assert "of tensors from before the recording" in command("report", tmp_path).stdout


def test_a_backward_pass_is_charged_to_the_forward_scope(tmp_path):
    weight = torch.ones(KIB, requires_grad=True)
    with record(tmp_path, memory=True):
        with record_function("layer"):
            result = weight.sin()
        gradient = torch.ones_like(result)
        with record_function("backward"):
            result.backward(gradient)
    found = sizes(tmp_path)
    # The result, and then a cosine and its product with the gradient.
    assert found["layer"] == (12 * KIB, 8 * KIB, 12 * KIB)
    assert found["backward"] == (0, 0, 0)


def train(model, optimizer, steps, size=64, on_step=lambda step: None):
    for step in range(steps):
        model(torch.ones(size, 256)).square().mean().backward()
        on_step(step)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("is_earlier", [False, True])
@pytest.mark.parametrize("at", [1, 5])
def test_the_peak_has_its_step_and_tells_what_tensors_are_for(tmp_path, is_earlier, at):
    def make():
        return torch.nn.Linear(256, 1024, bias=False)

    model = make() if is_earlier else None
    with record(tmp_path, memory=True):
        model = model or make()
        optimizer = torch.optim.Adam(model.parameters())
        train(model, optimizer, 8, on_step=lambda step: block(256 * MIB * (step == at)))
    peak, uses = occasion(tmp_path, "peak"), held(tmp_path, "peak", "use")
    assert (peak["step"], peak["phase"], peak["bytes"]) == (at, "other", uses.total())
    assert (uses["gradients"], uses["optimizer state"]) == (MIB, 2 * MIB + 4)
    assert MIB <= uses["parameters"] < 1.1 * MIB  # Other tests may have left some.


def test_a_peak_in_the_first_step_of_the_optimizer_has_its_state(tmp_path):
    with record(tmp_path, memory=True):
        model = torch.nn.Linear(256, 4096, bias=False)
        train(model, torch.optim.Adam(model.parameters()), 1, size=1)
    peak = occasion(tmp_path, "peak")
    assert (peak["step"], peak["phase"]) == (0, "optimizer")
    assert held(tmp_path, "peak", "use")["optimizer state"] == 8 * MIB + 4


def test_parameters_that_are_borrowed_from_numpy_count_until_they_go(tmp_path):
    with record(tmp_path, memory=True):
        model = torch.nn.Linear(256, 4096, bias=False)
        model.weight = torch.nn.Parameter(torch.from_numpy(numpy.ones((4096, 256), "float32")))
        train(model, torch.optim.SGD(model.parameters()), 2)
        del model
    assert 4 * MIB <= held(tmp_path, "peak", "use")["parameters"] < 5 * MIB
    assert held(tmp_path, "end", "use")["parameters"] < MIB


def test_the_loss_is_forward_and_a_validation_pass_is_evaluation(tmp_path):
    model = torch.nn.Linear(256, 256)
    with record(tmp_path, memory=True):
        train(model, torch.optim.SGD(model.parameters()), 2)
        loss = model(torch.ones(1, 256)).expand(8, 256).exp()
        with torch.no_grad():
            output = model.eval()(torch.ones(2, 256))
    phases = held(tmp_path, "end", "phase")
    assert (phases["forward"], phases["evaluation"]) == (loss.nbytes, output.nbytes)


def test_the_line_is_the_innermost_of_the_users_on_any_thread(tmp_path):
    kept, ones, linear = {}, torch.ones(100), torch.nn.Linear(100, 7)

    def work():
        kept[here()] = ones[:3] * ones[:3]

    with record(tmp_path, memory=True), torch.no_grad():
        kept[here()] = ones + ones
        kept[here()] = linear(ones)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert held(tmp_path, "end", "location") == {line: x.nbytes for line, x in kept.items()}


@pytest.mark.parametrize(
    ("name", "shown"), [("é 模型 🙂.py", "é 模型 🙂.py"), ("\udcff.py", "\ufffd.py")]
)
def test_a_file_may_have_any_name(tmp_path, name, shown):
    names = {"torch": torch}
    with record(tmp_path, memory=True):
        exec(compile("\nkept = torch.ones(5)", name, "exec"), names)
    assert held(tmp_path, "end", "location") == {f"{shown}:2": 20}


def test_tasks_that_take_turns_keep_their_own_tensors(tmp_path):
    async def serve(name, size):
        with record_function(name):
            for _ in range(3):
                await asyncio.sleep(0)
                block(size)

    async def main():
        await asyncio.gather(serve("a", 10), serve("b", 1000))

    with record(tmp_path, memory=True):
        asyncio.run(main())
    assert (sizes(tmp_path)["a"], sizes(tmp_path)["b"]) == ((30, 0, 10), (3000, 0, 1000))


def test_it_agrees_with_the_profiler_beside_which_it_runs(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten())
    images = torch.ones(4, 3, 32, 32)
    with record(tmp_path, memory=True), torch.profiler.profile(profile_memory=True) as profiler:
        with record_function("model"):
            model(images)
    events = profiler.profiler.kineto_results.events()
    theirs = sum(
        each.nbytes() for each in events if each.name() == "[memory]" and each.nbytes() > 0
    )
    assert sizes(tmp_path)["model"][:2] == (theirs, 0)


def test_other_kinds_of_memory_work_as_ever(tmp_path):
    array = numpy.arange(4, dtype="uint8")
    with record(tmp_path, memory=True), record_function("a"):
        borrowed, shared = torch.from_numpy(array), block(64).fill_(1).share_memory_()
        borrowed.add_(borrowed)
        original = block(32).fill_(7)
        copy = torch._lazy_clone(original)
        copy[0] = 1
        grown = block(2).resize_(16)
        assert shared.is_shared() and not grown.is_shared()
        assert (list(array), original[0], copy[0]) == ([0, 2, 4, 6], 7, 1)
    assert sizes(tmp_path)["a"][1] == original.nbytes + copy.nbytes + grown.nbytes


def test_tensors_with_no_memory_of_their_own_do_no_harm(tmp_path):
    with torch._subclasses.FakeTensorMode():
        fake = torch.nn.Linear(2, 2)
    odd = [fake, torch.empty(9, device="meta"), torch.eye(2).to_sparse(), torch.eye(2).to_mkldnn()]
    with record(tmp_path, memory=True):
        model = torch.nn.Sequential(torch.nn.Embedding(9, 2, sparse=True), torch.nn.LazyLinear(3))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in odd:
            model(torch.tensor([1])).sum().backward()
            optimizer.step()
    assert recscope.load(tmp_path).losses() == {}


class Wrapper(torch.Tensor):
    """Keeps its data in a slot, as FSDP's DTensor does."""

    __slots__ = ("inner",)

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        self.inner = inner
        return self

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __torch_dispatch__(cls, *args):
        return NotImplemented


def test_what_a_tensor_wraps_has_its_use_and_wrappers_may_form_a_cycle(tmp_path):
    first, second = Wrapper(block(1)), Wrapper(block(1))
    first.inner, second.inner = second, first
    with record(tmp_path, memory=True):
        optimizer = torch.optim.SGD([weight := torch.ones(1, requires_grad=True)])
        optimizer.state[weight]["shard"] = Wrapper(block(1000))
        optimizer.step()
    assert held(tmp_path, "end", "use")["optimizer state"] == 1000


def test_code_that_inductor_made_is_a_librarys_in_any_directory(tmp_path):
    names = {"torch": torch}
    generated = compile("kept = torch.ones(5)", f"/cache/mi/cmi{'v' * 49}.py", "exec")
    with record(tmp_path, memory=True):
        exec(generated, names)
    assert held(tmp_path, "end", "location") == {here(-1): 20}


class Blocks(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        with record_function("load"):
            return block(KIB).fill_(index)


def test_workers_count_their_own_tensors_through_the_epochs(tmp_path):
    loader = torch.utils.data.DataLoader(Blocks(), num_workers=1, multiprocessing_context="fork")
    with record(tmp_path, memory=True):
        assert [int(batch[0, 0]) for _ in range(2) for batch in loader] == [0, 1, 2, 3] * 2
    assert sizes(tmp_path)["load"] == (8 * KIB, 0, KIB)


def test_a_child_that_frees_what_it_inherited_leaves_its_parent_alone(tmp_path):
    with record(tmp_path, memory=True):
        with record_function("parent"):
            kept = [block(100)]
        if os.fork() == 0:
            with record_function("child"):
                kept.clear()
            os._exit(0)
        assert os.wait()[1] == 0
    assert (sizes(tmp_path)["parent"], sizes(tmp_path)["child"]) == ((100, 100, 100), (0, 0, 0))


def record_layers(directory, size):
    with record(directory, memory=True), record_function("model"):
        for index in [0, 1] * 2:
            with record_function(f"layers.{index}"):
                block(size)


def test_every_view_has_the_columns(tmp_path):
    record_layers(tmp_path, 3 * MIB)
    table = recscope.load(tmp_path).table(group="layer", sort="peak").splitlines()
    assert table[0].split()[-3:] == ["allocated", "live", "peak"]
    (folded,) = (line for line in table if "layers.*" in line)
    assert folded.split()[-6:] == ["12.0", "MiB", "0", "B", "6.0", "MiB"]
    assert "3.0 MiB" in command("top", tmp_path).stdout
    paths, rows = torch.ops.recscope.load(str(tmp_path))
    assert rows[paths.index(["model"])]["peak_bytes"] == 3 * MIB


def test_diff_compares_bytes(tmp_path):
    record_layers(tmp_path / "old", MIB)
    record_layers(tmp_path / "new", 3 * MIB)
    text = command("diff", tmp_path / "old", tmp_path / "new").stdout
    assert "model [peak] 1.0 MiB 3.0 MiB +2.0 MiB" in " ".join(text.split())
    changes = json.loads(command("diff", tmp_path / "old", tmp_path / "new", "--json").stdout)
    found = {(tuple(c["path"]), c["measure"]): c for c in changes}[
        ("model", "layers.0"), "allocated"
    ]
    assert (found["old_bytes"], found["new_bytes"], found["percent"]) == (MIB, 3 * MIB, 200)
