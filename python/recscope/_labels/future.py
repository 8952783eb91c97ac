"""Ends a label's scope when a future completes."""

from typing import Any

import torch

from recscope._C import record_function
from recscope._torch import internals


def check(future: object) -> None:
    if not isinstance(future, internals.Future):
        raise TypeError(
            f"_call_end_callbacks_on_future needs a torch future, not {type(future).__name__}"
        )


def exit_on_completion(label: record_function, future: Any) -> Any:
    if type(future) is internals.Future:
        # This future comes from C++ and has a TorchScript type, which `then` would lose and the
        # operator keeps. Callbacks run in order, so the operator's result completes after the exit.
        future.add_done_callback(lambda _: label.__exit__(None, None, None))
        no_scope = torch.classes.recscope._RecordFunction("")
        return torch.ops.recscope._call_end_callbacks_on_jit_fut(no_scope, future)
    errors: list[Exception] = []

    def finish(completed: "torch.futures.Future[Any]") -> Any:
        label.__exit__(None, None, None)
        try:
            return completed.wait()
        except Exception as error:
            # If the error were raised here, `then` would turn it into a RuntimeError.
            errors.append(error)
            return error

    def raise_error(_value: object) -> None:
        if errors:
            raise errors[0]

    chained = future.then(finish)
    internals.check_value_on_wait(chained, raise_error)
    return chained
