"""recscope.label_modules."""

import copy
import gc
import inspect
import pickle
import sys
import threading
import weakref

import pytest
import torch
from torch import nn

from recordings import stats
from recscope import label_modules, observe, record, record_function
from support import jit, mark, names, open_at, operators, paths, profile, run_python

PATHS = ["0", "1", "1/1.0", "1/1.1"]


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))


def run(model, *inputs):
    with profile() as profiler:
        model(*inputs or [torch.ones(1, 3)])
    return profiler


def test_labels_each_submodule_until_removed(model):
    with label_modules(model) as labels:
        assert paths(run(model)) == PATHS
        assert paths(run(nn.Sequential(nn.Linear(3, 3)))) == []
    assert paths(run(model)) == []
    labels.remove()


def test_labelling_again_replaces_the_labels(model):
    first, second = label_modules(model), label_modules(model)
    assert paths(run(model)) == PATHS
    first.remove()
    assert paths(run(model)) == PATHS
    second.remove()
    assert paths(run(model)) == []


def test_rejects_what_is_no_module():
    with pytest.raises(TypeError, match=r"needs a torch\.nn\.Module, not function"):
        label_modules(lambda x: x)


def test_an_exception_leaves_no_scope_open(model):
    model[1][1] = nn.Linear(7, 7)
    label_modules(model)
    with profile() as profiler:
        with pytest.raises(RuntimeError, match="shapes") as caught:
            model(torch.ones(1, 3))
        mark("after")
    assert caught.traceback  # Keeps the frames alive.
    assert (paths(profiler), open_at(profiler, "after")) == (PATHS, [])


def test_hooks_run_inside_the_scope(model):
    label_modules(model)
    model[0].register_forward_hook(lambda *_: mark("hook"))
    assert open_at(run(model), "hook") == ["0"]


def test_outputs_gradients_and_state_are_unchanged(model):
    plain, x = copy.deepcopy(model), torch.rand(4, 3)
    label_modules(model)
    for each in (model, plain):
        each(x).sum().backward()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)
    assert inspect.signature(model[0].forward) == inspect.signature(plain[0].forward)


def test_the_fused_inference_path_runs_the_same_kernels():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.rand(2, 4, 8)
    with torch.inference_mode():
        plain = operators(run(encoder, x))
        label_modules(encoder)
        labelled = run(encoder, x)
    assert "aten::_transformer_encoder_layer_fwd" in plain
    assert (operators(labelled), names(labelled)) == (plain, ["layers.0", "layers.1"])


@pytest.mark.parametrize(
    "convert",
    [jit.script, torch.fx.symbolic_trace, lambda m: jit.trace(m, torch.ones(1, 3))],
    ids=["script", "fx", "trace"],
)
def test_still_converts(model, convert):
    label_modules(model)
    x = torch.rand(4, 3)
    assert torch.equal(convert(model)(x), model(x))


def test_a_scripted_model_gets_the_labels_that_python_can_see(model):
    scripted = jit.script(model)
    label_modules(scripted)
    label_modules(outer := nn.Sequential(scripted))
    assert paths(run(outer)) == ["0"]


def test_a_deep_copy_runs_its_own_weights_unlabelled(model):
    label_modules(model)
    clone = copy.deepcopy(model)
    for parameter in clone.parameters():
        nn.init.zeros_(parameter)
    assert clone(torch.ones(3)).tolist() == [0, 0]
    assert (paths(run(clone)), paths(run(model))) == ([], PATHS)


def test_a_data_parallel_replica_runs_its_own_weights_labelled(model):
    label_modules(model)
    replica = model[0]._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.zeros(3, 3), torch.zeros(3)
    assert replica(torch.ones(3)).tolist() == [0, 0, 0]
    assert paths(run(replica)) == ["0"]


def test_a_pickled_model_loads_without_recscope(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.LSTM(3, 3))
    label_modules(model)
    torch.save(model, tmp_path / "model.pt")
    run_python(
        """
        import sys, torch
        assert torch.load(sys.argv[1], weights_only=False)(torch.ones(1, 3))[0].shape == (1, 3)
        assert "recscope" not in sys.modules
        """,
        tmp_path / "model.pt",
    )


def test_the_labels_do_not_keep_a_model_alive():
    model = nn.Sequential(nn.Linear(3, 3))
    labels, layer = label_modules(model), weakref.ref(model[0])
    model(torch.ones(3))
    gc.disable()
    try:
        del model
        assert layer() is None
    finally:
        gc.enable()
    labels.remove()


def test_a_labelled_model_has_the_attributes_and_pickle_of_a_plain_one(model):
    def looks():
        parts = [(dir(m), list(vars(m)), m._compiled_call_impl) for m in model.modules()]
        # A storage is pickled with its address, which does not change here.
        return parts, pickle.dumps(model)

    plain = looks()
    label_modules(model)
    assert paths(run(model)) == PATHS
    assert looks() == plain


def test_a_label_does_not_pass_to_a_later_module_at_the_same_address():
    addresses = []
    for _ in range(50):
        model = nn.Sequential(nn.Identity())
        addresses.append(id(model[0]))
        assert paths(run(model)) == []
        label_modules(model)
        del model
    assert len(set(addresses)) < len(addresses)


def test_labels_may_be_removed_at_any_instruction_of_a_call_on_another_thread():
    model = nn.Sequential(nn.Identity())

    def call_and_remove_at(moment):
        labels, instructions = label_modules(model), []

        def trace(frame, event, _):
            frame.f_trace_opcodes = True
            instructions.append(event)
            if len(instructions) == moment:
                remover = threading.Thread(target=labels.remove)
                remover.start()
                remover.join()
            return trace

        sys.settrace(trace)
        try:
            assert model[0](7) == 7
        finally:
            sys.settrace(None)
        return len(instructions)

    call_and_remove_at(0)  # Python 3.12 traces instructions from the second time on.
    moments = call_and_remove_at(0)
    assert moments > 20
    for moment in range(moments):
        call_and_remove_at(moment)


@pytest.mark.parametrize("how", ["alone", "observed", "compiled"])
def test_a_row_has_the_class_of_its_modules_if_they_agree(tmp_path, how):
    first = nn.Sequential(nn.LazyLinear(3), nn.ReLU())
    second = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    label_modules(first), label_modules(second)
    first(torch.ones(3))

    def step(x):
        with record_function("step"):
            return first(second(first(x)))

    if how == "compiled":
        step = torch.compile(step, backend="eager", fullgraph=True)
        step(torch.ones(3))
    with record(tmp_path), observe(kinds="user" if how == "observed" else "script"):
        step(torch.ones(3))
    classes = {path: row.module_class for path, row in stats(tmp_path).items()}
    assert classes == {"step": None, "step/0": "Linear", "step/1": None}


def test_a_trace_after_removal_is_that_of_a_plain_model(model):
    graphs = []
    for _ in range(2):
        graph = jit.trace(model, torch.ones(3)).inlined_graph
        graphs.append([node.sourceRange() for node in graph.nodes()])
        label_modules(model).remove()
    assert graphs[0] == graphs[1]
    assert "module.py" in "".join(graphs[0])


def test_a_thread_may_be_ended_inside_a_labelled_call():
    run_python("""
        import ctypes, threading, time, torch, recscope

        class Ending(torch.nn.Module):
            def forward(self):
                entered.set()
                ctypes.CDLL(None).pthread_exit(0)  # As an exiting Python ends a daemon thread.

        model, entered = torch.nn.Sequential(Ending()), threading.Event()
        recscope.label_modules(model)
        threading.Thread(target=lambda: model[0](), daemon=True).start()
        entered.wait()
        time.sleep(0.5)
    """)
