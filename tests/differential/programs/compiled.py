"""torch.compile. Most of these programs first call their model from compiled code."""

import copy
import re
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from programs import Around, Net, attributes, batch, gradients, need, program, used
from support import jit

# The only nodes that a recording may add to the graph that a backend gets.
SCOPE_NODE = re.compile(r"recscope\._(begin|end)_slot\b")


class Backend:
    """Notes the nodes of each graph, and hands it to one of torch's backends."""

    def __init__(self, name="eager"):
        self.backend = torch._dynamo.lookup_backend(name)
        self.__name__ = name  # So that it is given the graphs that torch's own would be.
        self.graphs = []

    def __call__(self, graph, inputs):
        nodes = [f"{node.op} {node.target}".partition(" at 0x")[0] for node in graph.graph.nodes]
        self.graphs.append([node for node in nodes if not SCOPE_NODE.search(node)])
        return self.backend(graph, inputs)


@program
def compiled_training_and_evaluation():
    model, backend = nn.Sequential(Net(), nn.BatchNorm1d(4), nn.Dropout()), Backend("aot_eager")
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    optimizer, served = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(2):
        compiled.train()(batch()).square().sum().backward()
        optimizer.step()
        with torch.no_grad():
            served.append(compiled.eval()(batch()))
    return served, compiled.state_dict(), backend.graphs


@program
def one_function_for_many_instances():
    backend = Backend()
    step = torch.compile(lambda model, x: model(x).sum(), backend=backend, fullgraph=True)
    models = [used(Net()) if number % 2 else Net() for number in range(12)]
    return [step(model, batch()) for model in models], backend.graphs


@program
def many_compiled_instances():
    backend = Backend()
    models = [torch.compile(Net(), backend=backend) for _ in range(12)]
    return [model(batch()) for model in models], backend.graphs


@program
def regional_compilation():
    model, backend = nn.Sequential(*(Net() for _ in range(12))), Backend()
    for block in model:
        block.compile(backend=backend, fullgraph=True)
    model(batch()).sum().backward()
    return gradients(model), backend.graphs


@program
def compile_in_place_and_copy():
    model, backend = Net(), Backend()
    model.compile(backend=backend)
    output = model(batch())
    return output, attributes(model), copy.deepcopy(model)(batch()), backend.graphs


@program
def eager_calls_between_compiled_ones():
    model, backend = Net(), Backend()
    compiled = torch.compile(model, backend=backend)
    results = [compiled(batch())]
    with torch.compiler.set_stance("fail_on_recompile"):
        results += [model.hidden(batch()), Around(model)(batch()), compiled(batch())]
    return results, backend.graphs


class Breaks(Net):
    def forward(self, x):
        x = self.hidden(x)
        torch._dynamo.graph_break()
        return self.head(x) if x.sum() > 0 else -x


@program
def graph_breaks():
    model, backend = nn.Sequential(Around(Breaks()), Breaks(), nn.Identity()), Backend()
    compiled = torch.compile(lambda x: model(x.sin()).cos(), backend=backend)
    return [compiled(batch() * scale) for scale in (1, -9, 9)], backend.graphs


@program
def modules_that_compute_nothing():
    model, backend = used(Around(nn.Identity())), Backend()
    return torch.compile(lambda x: model(x), backend=backend)(batch()), backend.graphs


@program
def compiled_hooks():
    model, backend, seen = Net(), Backend(), []
    model.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
    model.hidden.register_forward_hook(lambda _, args, output: seen.append(output))
    model.head.register_forward_hook(lambda _, args, output: output * 2)
    compiled = torch.compile(model, backend=backend)
    return compiled(batch()), compiled(batch()), seen, backend.graphs


@program
def modules_made_inside_forward():
    class Fleeting(Net):
        def forward(self, x):
            return nn.Softmax(-1)(self.hidden(x)) + nn.Sequential(nn.Tanh())(x)

    backend = Backend()
    compiled = torch.compile(Fleeting(), backend=backend)
    return [compiled(batch()) for _ in range(3)], backend.graphs


@program
def cond_with_warnings_as_errors():
    class Branches(Net):
        def forward(self, x):
            x = self.hidden(x)
            return torch.cond(x.sum() > 0, lambda x: self.hidden(x), lambda x: self.head(x), (x,))

    warnings.simplefilter("error", UserWarning)
    model, backend = Branches(), Backend()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    with torch.no_grad():
        results = [each(batch() + shift) for each in (model, compiled) for shift in (-9, 9)]
    return results, backend.graphs


@program
def nested_regions():
    class Block(Net):
        @need(torch.compiler, "nested_compile_region")
        def forward(self, x):
            return self.head(x).sin()

    model, backend = Around(nn.Sequential(Block(), Block(), Block())), Backend("aot_eager")
    torch.compile(lambda x: model(x), backend=backend, fullgraph=True)(batch()).sum().backward()
    return gradients(model), backend.graphs


@program
def compiled_checkpointing():
    class Saves(Net):
        def forward(self, x):
            return checkpoint(self.head, self.hidden(x), use_reentrant=False)

    model, backend = Saves(), Backend("aot_eager")
    torch.compile(model, backend=backend, fullgraph=True)(batch()).sum().backward()
    return gradients(model), backend.graphs


@program
def dynamic_shapes():
    backend = Backend()
    compiled = torch.compile(Net(), backend=backend)
    return [(compiled(batch(rows)), len(backend.graphs)) for rows in (2, 3, 5, 1, 7)]


@program
def inductor():
    # Products alone need no generated kernel, which would take longer to build than all the rest.
    model = Around(nn.Sequential(nn.Linear(4, 8, bias=False), nn.Linear(8, 4, bias=False)))
    with torch.no_grad(), torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        compiled = torch.compile(model, fullgraph=True, options={"compile_threads": 1})
        return compiled(batch()), compiled(-batch())


@program
def backends_that_know_no_labels():
    seen = []

    def exporting(graph, inputs):
        seen.append(str(torch.export.export(graph, tuple(inputs)).graph))
        return graph.forward

    def tracing(graph, inputs):
        return jit.trace(lambda *given: graph.forward(*given), tuple(inputs))

    results = []
    for backend in (tracing, exporting):
        torch.compiler.reset()
        results.append(torch.compile(used(Net()), backend=backend)(batch()))
    return results, seen, torch._dynamo.explain(Net())(batch()).op_count
