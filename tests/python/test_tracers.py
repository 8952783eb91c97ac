"""Labels under make_fx and fx.symbolic_trace."""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import recscope
from recscope import record_function


def paths_of(function, *args):
    paths = []
    with recscope.observe(lambda event: paths.append("/".join(event.path))):
        function(*args)
    return paths


@record_function("outer")
def labelled(x):
    with record_function("inner", "args"):
        return x.sin()


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_label_survives_make_fx(mode, pre_dispatch):
    x = torch.rand(3)
    graph = make_fx(labelled, tracing_mode=mode, pre_dispatch=pre_dispatch)(x)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    assert paths_of(graph, x) == ["outer", "outer/inner"]
    torch.testing.assert_close(graph(x), x.sin())
    assert paths_of(recscope.strip_labels(graph), x) == []


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.grad, torch.func.vmap])
def test_make_fx_of_a_transformed_function(transform):
    function, x = transform(lambda x: labelled(x).sum()), torch.rand(3)
    graph = make_fx(function)(x)
    assert paths_of(graph, x) == ["outer", "outer/inner"]
    torch.testing.assert_close(graph(x), function(x))


def test_a_compiler_that_traces_python_gets_no_effects():
    from torch._functorch.aot_autograd import aot_function

    graphs = []
    compiled = aot_function(labelled, lambda graph, _: graphs.append(graph.code) or graph)
    compiled(torch.rand(3, requires_grad=True))
    assert graphs and not any("recscope" in code for code in graphs)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def plain(self, x, scale=2):
        return self.linear(x) * scale / math.sqrt(x.shape[0])

    @record_function("forward")
    def forward(self, x, scale=2):
        with record_function(f"batch of {x.shape[0]}"):
            return self.plain(x, scale)


class Plain(Net):
    forward = Net.plain


def test_symbolic_trace_gives_the_graph_of_a_model_with_no_labels():
    model = Net()
    with recscope.label_modules(model):
        traced = torch.fx.symbolic_trace(model)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    targets = [node.target for node in traced.graph.nodes]
    assert targets == [node.target for node in torch.fx.symbolic_trace(Plain()).graph.nodes]
    torch.testing.assert_close(traced(x := torch.rand(4, 3)), model(x))
