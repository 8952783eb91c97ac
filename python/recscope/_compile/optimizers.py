"""Finds the graphs that are an optimizer's step, whose label Dynamo drops."""

import os
from typing import Any

import torch

_OPTIMIZERS = os.path.join(os.path.dirname(torch.optim.__file__), "")


def identity_of(output: Any) -> int:
    """Return a number that identifies the graph if it is an optimizer's step, or else 0.

    A step with graph breaks has several graphs, which together make a round. A graph that is
    compiled again keeps its number.
    """
    frame = output.root_tx
    owner = frame.f_locals.get("self")
    is_method = issubclass(type(owner), torch.optim.Optimizer)
    is_step = (
        is_method and frame.f_code.co_name.removeprefix("torch_dynamo_resume_in_")[:4] == "step"
    )
    if not is_step and not frame.f_code.co_filename.startswith(_OPTIMIZERS):
        return 0
    if frame.f_code.co_filename.endswith(("lr_scheduler.py", "swa_utils.py")):
        return 0
    return id(frame.f_code) + id(owner)
