"""replace_torch_labels. Most of these run on the stock class too, which shows what to expect."""

import contextlib
import copy
import functools
import gc
import inspect
import pickle
import sys
import threading
import weakref

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.profiler import record_function
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.datapipes.iter import IterableWrapper

import recscope
from commands import recscope as command
from commands import script
from recordings import counts
from support import events, jit, profile, run_python


@pytest.fixture(params=["stock", "replaced"])
def either(request):
    with recscope.replace_torch_labels() if request.param != "stock" else contextlib.nullcontext():
        yield


@pytest.fixture
def log():
    seen = []

    def note(sign):
        return lambda event: seen.append(sign + "/".join(event.path))

    with recscope.observe(note("+"), note("-")):
        yield seen


def on_both(function):
    """Return what it does on the stock class, once it has done the same on the replaced one."""
    expected = function()
    with recscope.replace_torch_labels():
        assert function() == expected
    return expected


def python_calls(function):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    try:
        function()
    finally:
        sys.setprofile(None)
    return [frame.f_code.co_name for frame in calls[1:]]


def use_labels():
    with record_function("a"), record_function("b", "args"), record_function("c", args="d"):
        pass
    with torch.autograd.profiler.record_function(name="é", args=None):
        pass


def test_it_runs_no_python_until_it_is_removed():
    before = dict(vars(record_function))
    with recscope.replace_torch_labels():
        assert torch.profiler.record_function is record_function
        assert python_calls(use_labels) == []
    assert dict(vars(record_function)) == before
    assert "__enter__" in python_calls(use_labels)


def test_it_lasts_until_each_call_is_removed():
    first, second = recscope.replace_torch_labels(), recscope.replace_torch_labels()
    first.remove()
    first.remove()
    assert python_calls(use_labels) == []
    second.remove()
    assert "__enter__" in python_calls(use_labels)


def test_scopes_nest_and_end_on_an_exception(either, log):
    with pytest.raises(KeyError), record_function("a") as outer, record_function("b"):
        raise KeyError
    assert type(outer) is record_function
    assert log == ["+a", "+a/b", "-a/b", "-a"]


def test_observers_get_the_args(either):
    seen = []
    with recscope.observe(lambda event: seen.append((event.name, event.args)), inputs=True):
        use_labels()
    assert seen == [("a", None), ("b", "args"), ("c", "d"), ("é", None)]


def test_attributes_and_pickles_are_the_same():
    def look():
        label = record_function("a", "b")
        label.mine = 1
        return list(vars(label).items()), pickle.dumps(label), vars(copy.deepcopy(label))

    on_both(look)
    on_both(lambda: [inspect.signature(record_function), inspect.signature(record_function("a"))])
    on_both(lambda: [record_function.__enter__, record_function("a").__exit__.__name__])


def test_its_methods_are_ordinary_ones(either):
    label = record_function("a")
    assert label.__enter__ == weakref.WeakMethod(label.__enter__)()
    label.close = label.__exit__
    reference = weakref.ref(label)
    del label
    gc.collect()
    assert reference() is None


def test_a_label_can_be_renamed_and_used_again(either, log):
    label = record_function("a")
    for label.name in "bc":
        with label:
            pass
    label.__exit__(None, None, None)
    assert log == ["+b", "-b", "+c", "-c"]


def test_its_record_is_a_handle_of_the_open_scope(either, log):
    label = record_function("a", "b")
    assert label.record is None
    with label:
        assert isinstance(label.record, torch.ScriptObject) and label.record is label.record
        handle = recscope.to_object_handle(recscope.to_tensor_handle(label.record))
        assert (handle.name(), handle.args(), handle.is_open()) == ("a", "b", True)
        torch.ops.profiler._record_function_exit._RecordFunction(label.record)
        assert log == ["+a", "-a"]
    with label:
        pass
    assert isinstance(label.record, torch.ScriptObject) and log == ["+a", "-a"] * 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: record_function(),
        lambda: record_function("a", "b", "c"),
        lambda: record_function("a", name="b"),
        lambda: record_function(args="b"),
        lambda: record_function(1).__enter__(),
        lambda: record_function("a", 1).__enter__(),
        lambda: record_function("\udc80").__enter__(),
        lambda: record_function("a").__enter__(1),
        lambda: record_function("a").__exit__(None, None, None),
        lambda: record_function("a").__enter__().__exit__(),
        lambda: record_function.__new__(record_function).record,
    ],
)
def test_misuse_raises_the_same(misuse):
    def error():
        with pytest.raises((TypeError, RuntimeError, AssertionError, AttributeError)) as caught:
            misuse()
        return caught.type, str(caught.value)

    on_both(error)


def test_a_future_ends_it(either, log):
    future = torch.futures.Future()
    with record_function("a") as label:
        chained = label._call_end_callbacks_on_future(future)
    assert log == ["+a"] and not label.run_callbacks_on_exit
    future.set_result(3)
    assert chained.wait() == 3 and log == ["+a", "-a"]


def test_one_that_is_dropped_or_left_on_another_thread_ends(either, log):
    label = record_function("a").__enter__()
    label.run_callbacks_on_exit = False
    label.__exit__(None, None, None)
    assert log == ["+a"]
    del label
    label = record_function("b").__enter__()
    thread = threading.Thread(target=label.__exit__, args=[None] * 3)
    thread.start()
    thread.join()
    assert log == ["+a", "-a", "+b", "-b"]


def test_decorators_exit_stacks_and_subclasses(either, log):
    class Loud(record_function):
        def __enter__(self):
            self.name = self.name.upper()
            return super().__enter__()

    @record_function("a")
    def decorated():
        with contextlib.ExitStack() as stack:
            stack.enter_context(record_function("b"))
            with Loud("c") as label:
                return isinstance(label, record_function)

    assert decorated() and decorated.__name__ == "decorated"
    assert log == ["+a", "+a/b", "+a/b/C", "-a/b/C", "-a/b", "-a"]


def test_labels_may_be_open_while_it_comes_and_goes(log):
    before = dict(vars(record_function))
    earlier = record_function("earlier").__enter__()
    with recscope.replace_torch_labels():
        earlier.__exit__(None, None, None)
        later = record_function("later").__enter__()
    later.__exit__(None, None, None)
    assert log == ["+earlier", "-earlier", "+later", "-later"]
    recscope.replace_torch_labels().remove()
    assert dict(vars(record_function)) == before


def test_the_profiler_shows_the_same():
    def profiled():
        with profile(record_shapes=True) as profiler:
            use_labels()
        return [(event.name, event.is_scope, event.num_inputs) for event in events(profiler)]

    assert len(on_both(profiled)) == 4


def test_a_dispatch_mode_sees_the_same():
    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.seen.append(operator)
            return operator(*args, **(kwargs or {}))

    def watch():
        with Operators() as mode:
            mode.seen = []
            use_labels()
        return mode.seen

    assert len(on_both(watch)) == 8


def test_a_label_that_only_a_selective_checkpoints_rerun_has_is_harmless(log):
    def region(x):
        with record_function("again") if log else record_function("first"):
            if len(log) > 1:
                with record_function("extra"):
                    pass
        return (x @ x).sin()

    contexts = functools.partial(
        checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
    )
    x = torch.rand(4, 4, requires_grad=True)
    with recscope.replace_torch_labels():
        checkpoint.checkpoint(region, x, use_reentrant=False, context_fn=contexts).sum().backward()
    assert "+again/extra" in log
    assert torch.allclose(x.grad, *torch.autograd.grad((x @ x).sin().sum(), x))


def labelled(x):
    with record_function("a"):
        return x.sin()


def test_tracers_record_the_same():
    x = torch.rand(2)
    has_label = "_record_function_enter_new" in on_both(lambda: make_fx(labelled)(x).code)
    assert has_label != torch.__version__.startswith("2.9.")  # That release drops the label.
    kinds = on_both(lambda: [node.kind() for node in jit.trace(labelled, x).graph.nodes()])
    assert "profiler::_record_function_enter_new" in kinds


def test_torchscript_compiles_it_for_the_first_time_while_it_is_replaced():
    run_python("""
        import torch, recscope
        from torch.jit._script import script
        from torch.profiler import record_function

        recscope.replace_torch_labels()

        def double(x):
            with record_function("double"):
                return 2 * x

        seen = []
        with recscope.observe(lambda event: seen.append(event.name)):
            assert script(double)(torch.ones(1)) == 2
        assert seen == ["double"], seen
    """)


class Subclass(record_function):
    pass


GIVEN = record_function("given")


def with_a_break(x):
    with record_function("a"):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()


def with_a_subclass(x):
    x = x.cos()
    with Subclass("a"):
        return x.sin()


def with_a_given_label(x):
    x = x.cos()
    with GIVEN:
        return x.sin()


def entered_by_hand(x):
    GIVEN.__enter__()
    x = x.sin()
    GIVEN.__exit__(None, None, None)
    return x.cos()


@record_function("a")
def decorated(x):
    return x.sin()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "function",
    [labelled, with_a_break, with_a_subclass, with_a_given_label, entered_by_hand, decorated],
)
def test_dynamo_makes_the_same_graphs(function, log):
    def compile_it():
        torch.compiler.reset()
        graphs = []

        def backend(graph, _inputs):
            graphs.append([str(node.target) for node in graph.graph.nodes])
            return graph.forward

        compiled = torch.compile(function, backend=backend)
        compiled(torch.ones(2))
        log.clear()
        return compiled(torch.ones(2)).tolist(), graphs, list(log)

    on_both(compile_it)


def test_turning_it_on_compiles_nothing_again():
    compiled = torch.compile(labelled, backend="eager")
    compiled(torch.ones(2))
    with recscope.replace_torch_labels(), torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(torch.ones(2)), torch.ones(2).sin())


def test_recscopes_label_is_compiled_when_it_has_taken_pytorchs_name():
    run_python("""
        import torch, recscope

        torch.profiler.record_function = recscope.record_function
        torch.autograd.profiler.record_function = recscope.record_function
        recscope.replace_torch_labels()

        @torch.compile(backend="eager", fullgraph=True)
        def run(x):
            with torch.profiler.record_function("mine"):
                return x.sin()

        run(torch.rand(2))
        seen = []
        with recscope.observe(lambda event: seen.append(event.name)):
            run(torch.rand(2))
        assert seen == ["mine"], seen
    """)


def test_a_method_that_something_else_has_replaced_is_left_alone(monkeypatch, capfd):
    monkeypatch.setattr(record_function, "__exit__", lambda *_: None)
    before = dict(vars(record_function))
    with recscope.replace_torch_labels():
        assert dict(vars(record_function)) == before
    assert "something else has replaced record_function.__exit__" in capfd.readouterr().err


def decode(item):
    assert not torch.autograd._profiler_enabled()
    return item


class Touchy(torch.utils.data.IterDataPipe):
    def __init__(self, token):
        self.token = token

    @property
    def size(self):
        raise NotImplementedError

    def __repr__(self):
        raise NotImplementedError

    def __iter__(self):
        yield from range(10)


def test_the_stages_of_a_datapipe_show_and_stay_as_they_are(tmp_path):
    def drained():
        pipe = Touchy("secret").map(decode)
        assert sum(pipe) == 45
        return sorted(vars(pipe))

    with recscope.record(tmp_path):
        on_both(drained)
    assert counts(tmp_path) == {"Mapper(decode)": 11, "Mapper(decode)/Touchy": 11}


def test_an_iterator_outlives_a_profiler_and_the_replacement(log):
    pipe = Touchy("secret")
    with recscope.replace_torch_labels():
        items = iter(pipe)
        next(items)
        with profile() as profiler:
            next(items)
        next(items)
    assert next(items) == 3 and events(profiler) == [] and "_profile_name" not in vars(pipe)
    assert log == ["+Touchy", "-Touchy"] * 2


def test_what_a_stage_refers_to_pickles_without_recscope():
    """As cloudpickle and dill do it, for a class of the main script."""
    with recscope.replace_torch_labels():
        seen_by_stages = Touchy.__iter__.__globals__["torch"]
        data = pickle.dumps([seen_by_stages, seen_by_stages.autograd._profiler_enabled()])
    assert b"recscope" not in data and pickle.loads(data) == [torch, False]


def test_the_profiler_keeps_its_own_names_for_stages():
    def profiled():
        with profile() as profiler:
            list(IterableWrapper(list(range(10))).batch(4))
        return [event.name for event in events(profiler)]

    assert any("7, 8, 9" in name for name in on_both(profiled))


@pytest.mark.parametrize(("flags", "is_stock"), [([], False), (["--keep-torch-labels"], True)])
def test_run_turns_it_on_unless_told_not_to(tmp_path, flags, is_stock):
    job = """
        import types, torch
        print(type(vars(torch.profiler.record_function)["__enter__"]) is types.FunctionType)
        with torch.profiler.record_function("a"):
            pass
    """
    result = command("run", "-q", "-o", tmp_path / "run", *flags, script(tmp_path, job))
    assert (result.stdout, result.stderr) == (f"{is_stock}\n", "")
    assert counts(tmp_path / "run") == {"a": 1}
