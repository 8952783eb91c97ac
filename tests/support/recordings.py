"""Helpers for the tests of recordings."""

import time

import torch

import recscope

MS = 1_000_000


def stats(directory):
    """The rows of a recording, by "outer/inner"."""
    return {"/".join(row.path): row for row in recscope.load(directory).stats()}


def counts(directory):
    return {path: row.count for path, row in stats(directory).items() if row.count}


class SlowBackward(torch.autograd.Function):
    """The identity, whose backward notes in `log` how long it slept."""

    @staticmethod
    def forward(ctx, x, log):
        ctx.log = log
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        start = time.monotonic_ns()
        time.sleep(0.02)
        ctx.log.append(time.monotonic_ns() - start)
        return gradient, None
