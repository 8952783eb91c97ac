"""Programs that save, trace or export a model. consumer.py loads their files by suffix."""

import unittest

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from programs import Around, Net, batch, need, program, used
from support import jit


@program
def checkpoint_of_weights():
    model = used(Net())
    torch.save(model.state_dict(), "weights.pt")
    return torch.load("weights.pt", weights_only=True)


@program
def whole_model():
    torch.save(used(Net()), "net.model")
    with torch.serialization.safe_globals([Net, nn.Sequential, nn.Linear, nn.ReLU]):
        return torch.load("net.model", weights_only=True)(batch())


@program
def script_and_freeze():
    scripted = jit.script(used(Net()).eval())
    frozen = jit.freeze(scripted)
    jit.save(scripted, "scripted.jit")
    jit.save(frozen, "frozen.jit")
    return scripted(batch()), frozen(batch()), str(scripted.inlined_graph), frozen.code


@program
def trace():
    results = []
    for name, model in [("used", used(Net())), ("new", Net())]:
        traced = jit.trace(model, batch())
        jit.save(traced, f"{name}.jit")
        results.append((traced(batch()), traced.code, traced.head.code))
    return results


def graph_of(module):
    return [
        (node.format_node(), [path for path, _ in node.meta.get("nn_module_stack", {}).values()])
        for node in module.graph.nodes
    ]


@program
def symbolic_trace():
    traced = used(torch.fx.symbolic_trace(used(nn.Sequential(Net()))))
    torch.save(traced, "traced.model")
    return graph_of(traced), traced(batch())


@program
def proxy_tracing():
    model = used(Net())

    def step(parameters, x):
        return torch.func.functional_call(model, parameters, (x,))

    arguments = dict(model.named_parameters()), batch()
    options = [{}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}]
    return [make_fx(step, **each)(*arguments).code for each in options]


def export(strict):
    results = []
    for name, model in [("used", used(Around(Net()))), ("new", Around(Net()))]:
        exported = torch.export.export(model, (batch(),), strict=strict)
        torch.export.save(exported, f"{name}.pt2")
        unflattened = torch.export.unflatten(exported)
        results += [graph_of(exported), exported.module()(batch()), unflattened(batch())]
        results.append([name for name, _ in unflattened.named_modules()])
    return results


@program
def strict_export():
    return export(strict=True)


@program
def non_strict_export():
    return export(strict=False)


@program
def dynamo_export():
    exported = torch._dynamo.export(used(Net()))(batch()).graph_module
    return graph_of(exported), exported(batch())


def apply(model, x):
    return model(x) * 2


@program
def ahead_of_time():
    need(torch.compiler, "load_compiled_function")
    need(torch._dynamo.config, "enable_aot_compile")
    model = used(Net())
    with torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(apply, fullgraph=True, backend="eager")
        try:
            artefact = compiled.aot_compile(((model, batch()), {}))
        except RuntimeError as error:
            if "does not implement SerializableCallable" not in str(error):
                raise
            raise unittest.SkipTest(f"torch {torch.__version__} cannot save eager graphs") from None
        artefact.save_compiled_function("apply.aot")
        return artefact(model, batch())
