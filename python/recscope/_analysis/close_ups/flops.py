"""Counts an operator's FLOPs from its name and its arguments. A multiply-add is two FLOPs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from recscope._reading.close_ups import Tensor, tensors_in

_Formula = Callable[[Sequence[Any]], int]


def _product(first: int) -> _Formula:
    """For the product of the argument at index `first` and the next, which may be a vector."""

    def formula(arguments: Sequence[Any]) -> int:
        left, right = arguments[first : first + 2]
        return int(2 * left.elements * (right.shape[-1] if len(right.shape) > 1 else 1))

    return formula


def _linear(weight: int) -> _Formula:
    return lambda each: int(2 * each[0].elements * each[weight].shape[0])


def _convolution(arguments: Sequence[Any]) -> int:
    inputs, weight, _, stride, padding, dilation, is_transposed = arguments[:7]
    sizes = inputs.shape[2:]
    if not is_transposed:  # The whole weight is applied at each position of the output.
        settings = (
            each * len(sizes) if len(each) == 1 else each for each in (stride, padding, dilation)
        )
        sizes = [
            (size + 2 * pad - gap * (kernel - 1) - 1) // step + 1
            for size, kernel, step, pad, gap in zip(sizes, weight.shape[2:], *settings, strict=True)
        ]
    return int(2 * inputs.shape[0] * math.prod(sizes) * weight.elements)


def _convolution_backward(arguments: Sequence[Any]) -> int:
    gradient, inputs, weight, _, _, _, _, is_transposed, _, _, wanted = arguments
    places = math.prod((inputs if is_transposed else gradient).shape[2:])
    return int(2 * inputs.shape[0] * places * weight.elements * sum(wanted[:2]))


def _attention(arguments: Sequence[Any]) -> int:
    """A causal mask lets some kernels skip half of these FLOPs. By convention, all count."""
    query, key, value = arguments[:3]
    return int(
        2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
    )


def _recurrent(inputs: Tensor, weights: Sequence[Tensor]) -> int:
    """Each weight matrix is applied once at each position of each sequence."""
    matrices = sum(each.elements for each in weights if len(each.shape) == 2)
    return 2 * math.prod(inputs.shape[:-1]) * matrices


def _twice(formula: _Formula) -> _Formula:
    """The backward pass of a product computes one product for each of its two factors."""
    return lambda arguments: 2 * formula(arguments)


def _one_layer(arguments: Sequence[Any]) -> int:
    return _recurrent(arguments[0], arguments[1:3])


def _all_layers(arguments: Sequence[Any]) -> int:
    return _recurrent(arguments[0], list(tensors_in(arguments[1])))


_ATTENTION = [
    f"aten::_scaled_dot_product_{kernel}"
    for kernel in (
        *("flash_attention", "flash_attention_for_cpu", "efficient_attention"),
        *("cudnn_attention", "fused_attention_overrideable"),
    )
]

# observers/close_ups/trace.cpp must give each of these operators a row, even inside another.
_FORMULAS: dict[str, _Formula] = {
    **dict.fromkeys(["aten::mm", "aten::bmm", "aten::mv", "aten::dot"], _product(0)),
    **dict.fromkeys(["aten::_scaled_mm", "aten::_int_mm"], _product(0)),
    **{
        f"aten::{name}{suffix}": _product(1)
        for name in ("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation")
        for suffix in ("", "_")
    },
    "aten::mkldnn_linear": _linear(1),
    "mkldnn::_linear_pointwise": _linear(1),
    "mkl::_mkl_linear": _linear(2),
    "aten::convolution": _convolution,
    "aten::_convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    **dict.fromkeys(_ATTENTION, _attention),
    **{f"{name}_backward": _twice(lambda each: _attention(each[1:])) for name in _ATTENTION},
    "aten::mkldnn_rnn_layer": _one_layer,
    "aten::mkldnn_rnn_layer_backward": _twice(_one_layer),
    **dict.fromkeys(["aten::_cudnn_rnn", "aten::miopen_rnn"], _all_layers),
    **dict.fromkeys(
        ["aten::_cudnn_rnn_backward", "aten::miopen_rnn_backward"], _twice(_all_layers)
    ),
}


def flops_of(name: str, arguments: Sequence[Any]) -> int | None:
    """Return None for an operator that is no product, or whose arguments have no usable shapes."""
    try:
        return _FORMULAS[name](arguments) if name in _FORMULAS else None
    except (AttributeError, IndexError, TypeError, ValueError, ZeroDivisionError):
        return None
