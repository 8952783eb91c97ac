"""Converts between the two forms of handle, and watches the legacy operators' use."""

import torch


def to_object_handle(handle: torch.Tensor) -> torch.ScriptObject:
    """Return a `torch.classes.recscope._RecordFunction` for the scope of a tensor handle."""
    converted: torch.ScriptObject = torch.ops.recscope._to_object_handle(handle)
    return converted


def to_tensor_handle(handle: torch.ScriptObject) -> torch.Tensor:
    """Return a tensor handle for the scope of a `_RecordFunction` of either namespace."""
    converted: torch.Tensor = torch.ops.recscope._to_tensor_handle(handle)
    return converted


def legacy_uses() -> int:
    """Return how often this process has called an operator with a tensor handle."""
    return int(torch.ops.recscope._legacy_uses())


def forbid_legacy_ops(forbidden: bool = True) -> bool:
    """Make each call of a legacy operator raise RuntimeError. Return the previous setting."""
    return bool(torch.ops.recscope._forbid_legacy_ops(forbidden))
