"""Saves one labelled model in three ways, into the directory given, for archive_test."""

import sys

import torch

from recscope import record_function
from support import jit


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.label = record_function("inner", "n=2")

    def forward(self, x):
        with record_function("outer"), self.label:
            return x * 2


model = Model().eval()
jit.save(jit.script(model), f"{sys.argv[1]}/scripted.pt")
jit.save(jit.trace(model, torch.ones(2)), f"{sys.argv[1]}/traced.pt")
jit.save(jit.freeze(jit.script(model)), f"{sys.argv[1]}/frozen.pt")
