"""Eager training and inference."""

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune, rnn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from programs import Around, Net, batch, gradients, program, used


@program
def accumulation_with_amp_and_clipping():
    model = nn.Sequential(Net(), nn.BatchNorm1d(4), nn.Dropout())
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    scaler = torch.amp.GradScaler("cpu")
    norms = []
    for _ in range(3):
        for _ in range(2):
            with torch.autocast("cpu"):
                loss = nn.MSELoss()(model(torch.randn(8, 4)), batch(8))
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1))
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
    return norms, model.state_dict(), optimizer.state_dict(), model.eval()(batch())


@program
def optimizer_with_a_closure():
    model, losses = Net(), []
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4)

    def closure():
        optimizer.zero_grad()
        losses.append(model(batch()).square().sum())
        losses[-1].backward()
        return losses[-1]

    optimizer.step(closure)
    return losses, model.state_dict()


@program
def hooks_of_every_kind():
    model, calls = used(Net()), []
    layer, everywhere = model.hidden, nn.modules.module

    def note(kind):
        return lambda first, *rest: calls.append((kind, type(first), len(rest)))

    handles = [
        layer.register_forward_pre_hook(lambda _, args: (args[0] * 2,)),
        layer.register_forward_pre_hook(note("pre"), with_kwargs=True, prepend=True),
        layer.register_forward_hook(lambda _, args, output: output + 1),
        layer.register_forward_hook(note("always"), always_call=True),
        layer.register_full_backward_pre_hook(note("backward pre")),
        layer.register_full_backward_hook(note("backward")),
        layer.register_state_dict_pre_hook(note("state")),
        layer.register_load_state_dict_post_hook(note("loaded")),
        layer.weight.register_hook(note("gradient")),
        layer.weight.register_post_accumulate_grad_hook(note("accumulated")),
        everywhere.register_module_forward_pre_hook(note("global pre")),
        everywhere.register_module_forward_hook(note("global")),
        everywhere.register_module_module_registration_hook(note("registered")),
    ]
    try:
        with torch.autograd.graph.saved_tensors_hooks(lambda x: note("pack")(x) or x, lambda x: x):
            model(batch().requires_grad_()).sum().backward()
        model.load_state_dict(model.state_dict())
        try:
            model(torch.ones(3))
        except RuntimeError as error:
            calls.append(str(error))
    finally:
        for handle in handles:
            handle.remove()
    return calls, gradients(model), [handle.id - handles[0].id for handle in handles]


@program
def lazy_modules():
    model = Around(nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()))
    outer = nn.ModuleDict({"model": model, "never called": nn.LazyLinear(2)})
    return model(batch()), model(batch()), repr(outer), model.state_dict(), used(Net())(batch())


@program
def parametrizations_and_pruning():
    model = used(Net())
    parametrizations.weight_norm(model.hidden)
    parametrizations.spectral_norm(model.head[1])
    prune.l1_unstructured(model.hidden, "bias", 0.5)
    with parametrize.cached():
        model(batch()).sum().backward()
    found = gradients(model)
    parametrize.remove_parametrizations(model.hidden, "weight")
    nn.utils.weight_norm(model.hidden)
    return found, model(batch()), model.state_dict(), repr(model)


@program
def recurrent_layers():
    results = []
    for kind in (nn.LSTM, nn.GRU, nn.RNN):
        model = Around(kind(4, 3, num_layers=2, dropout=0.5, bidirectional=True))
        output, state = model(rnn.pack_sequence([batch(3), batch(2)]))
        output.data.sum().backward()
        results.append((output.data, state, gradients(model)))
    return results


@program
def transformer_fast_path():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model = Around(nn.TransformerEncoder(layer, 2))
    x, padding = torch.randn(2, 3, 4), torch.tensor([[False] * 3, [False, False, True]])
    trained = model(x, None, padding)
    with torch.inference_mode(), torch.autograd.profiler.profile() as profiler:
        served = model.eval()(x, None, padding)
    operators = [event.name for event in profiler.function_events if "aten::" in event.name]
    assert "aten::_transformer_encoder_layer_fwd" in operators
    return trained, served, sorted(operators)


@program
def checkpointing():
    results = []
    for is_reentrant in (True, False):
        model = nn.Sequential(Net(), nn.Dropout(), Net())
        x = checkpoint(model, batch().requires_grad_(), use_reentrant=is_reentrant)
        checkpoint_sequential(model, 2, x, use_reentrant=is_reentrant).sum().backward()
        results.append(gradients(model))
    return results


@program
def function_transforms():
    model = Net()
    stacked, _ = torch.func.stack_module_state([used(Net()), used(Net())])

    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, (x,)).sum()

    per_sample = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))
    return (
        per_sample(dict(model.named_parameters()), batch()),
        torch.vmap(loss, in_dims=(0, None))(stacked, batch()),
        torch.func.jacrev(model)(batch()),
        torch.func.jvp(model, (batch(),), (batch(),)),
    )


@program
def custom_function_and_second_derivative():
    model = Net()

    class ThroughTheModel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return model(x)

        @staticmethod
        def backward(ctx, gradient):
            return model(gradient) * ctx.saved_tensors[0]

    x = batch().requires_grad_()
    (first,) = torch.autograd.grad(ThroughTheModel.apply(x).sum(), x, create_graph=True)
    first.square().sum().backward()
    return first, x.grad, gradients(model)


@program
def pytorchs_labels_and_datapipes():
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.data.datapipes.iter import IterableWrapper

    seen = []

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    model, pipe = Net(), IterableWrapper([batch(), batch()]).batch(1)
    model.label = torch.profiler.record_function("forward", "args")
    torch.save(model.label, "label.bin")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for (rows,) in pipe:
        with model.label:
            model(rows).sum().backward()
        with Operators():
            optimizer.step()
    return seen, list(vars(pipe)), list(vars(model.label)), type(model.label.record).__name__


@program
def modes_see_the_same_operators():
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import FlopCounterMode

    seen = []

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    for mode in (Functions(), Operators(), counter := FlopCounterMode(display=False)):
        model = Net()
        with mode:
            model(batch()).sum().backward()
    return seen, counter.get_flop_counts()
