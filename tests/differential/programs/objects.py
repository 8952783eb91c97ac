"""Modules as Python objects."""

import copy
import dataclasses
import gc
import io
import pickle
import weakref

import torch
from torch import nn

from programs import Around, Net, attributes, batch, describe, program, used


@program
def attributes_of_a_model():
    model = used(Net())
    return attributes(model), model.state_dict(), model.state_dict()._metadata, repr(model)


@program
def copies():
    model = used(Net())
    shallow, deep = copy.copy(model), copy.deepcopy(model)
    before = attributes(deep)
    nn.init.zeros_(deep.hidden.weight)
    return before, attributes(shallow), shallow(batch()), deep(batch()), model(batch())


@program
def pickles():
    class Pickler(pickle.Pickler):
        # The pickle of a tensor holds the address of its storage.
        def persistent_id(self, value):
            return describe(value) if isinstance(value, torch.Tensor) else None

    model, file = used(Net()), io.BytesIO()
    Pickler(file).dump(model)
    loaded = pickle.loads(pickle.dumps(model))
    return file.getvalue(), attributes(loaded), loaded(batch())


@program
def replicas():
    model = used(Net())
    # DataParallel's replicate() needs a GPU. This is what it does to each module.
    copies = {module: module._replicate_for_data_parallel() for module in model.modules()}
    for module, replica in copies.items():
        for name, child in module.named_children():
            setattr(replica, name, copies[child])
        for name, parameter in module.named_parameters(recurse=False):
            setattr(replica, name, parameter * 2)
    return copies[model](batch()), model(batch()), attributes(copies[model])


@program
def equality_and_slots():
    @dataclasses.dataclass
    class Unhashable(nn.Module):
        scale: int

        def __post_init__(self):
            super().__init__()

        def forward(self, x):
            return x * self.scale

    class AllEqual(Around):
        def __eq__(self, other):
            return isinstance(other, AllEqual)

        def __hash__(self):
            return 0

    class Slotted(Net):
        __slots__ = ("extra",)

    models = [Unhashable(2), Around(Unhashable(3)), AllEqual(Net()), AllEqual(Net()), Slotted()]
    return [model(batch()) for model in models * 2]


@program
def overrides_are_called_no_more_often():
    calls = []

    class Watched(Net):
        def __call__(self, x):
            calls.append("call")
            return super().__call__(x) + 1

        def __getattr__(self, name):
            calls.append(f"get {name}")
            return super().__getattr__(name)

        def __setattr__(self, name, value):
            calls.append(f"set {name}")
            super().__setattr__(name, value)

        def __len__(self):
            calls.append("len")
            return 0

        def __repr__(self):
            calls.append("repr")
            return "Watched"

    class Keywords(nn.Module):
        def forward(self, **keywords):
            return keywords

    patched = used(Net())
    patched.hidden.forward = torch.sin
    results = [model(batch()) for model in (Watched(), Around(Watched()), patched)]
    return results, calls, Keywords()(module=1, call=2, label=3, name=4, args=5)


@program
def lifetimes_without_the_collector():
    class Trainer(Net):
        def step(self):
            activation = batch()
            reference = weakref.ref(activation)
            with torch.no_grad():
                self.hidden(activation)
            del activation
            return reference() is None

    gc.disable()
    try:
        model, x = Trainer(), batch()
        was_freed_at_once = model.step()
        output = model(x)
        references = [weakref.ref(each) for each in (model, model.hidden.weight, x, output)]
        references.append(weakref.ref(model.head))
        try:
            model(torch.ones(3))
        except RuntimeError:
            del model, x, output
        return was_freed_at_once, [reference() is None for reference in references]
    finally:
        gc.enable()


@program
def surgery_and_shared_layers():
    first, second = used(Net()), used(Net())
    second.hidden = first.hidden
    first.head[0] = nn.Tanh()
    first.head.append(first.hidden)
    first.double().float()
    with torch.device("meta"):
        empty = used(Net())
    empty.load_state_dict(second.state_dict(), assign=True)
    return first(batch()), second(batch()), first.head[1:](batch()), empty(batch()), repr(first)
