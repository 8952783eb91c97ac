"""record_function as TorchScript sees it."""

from typing import Any, Optional

import torch
from torch.futures import Future

from recscope import _C
from recscope._torch import internals


class record_function:
    """Compiled in place of the C type. Saved archives hold a copy of this code."""

    def __init__(self, name: str, args: Optional[str] = None) -> None:  # noqa: UP045
        self.name = name
        self.args = args
        self._script_state = torch.classes.recscope._Label()

    def __enter__(self) -> "record_function":
        self._script_state.enter(self.name, self.args)
        return self

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        self._script_state.exit()

    def _call_end_callbacks_on_future(self, fut: Future[Any]) -> Future[Any]:
        scope = self._script_state.current()
        chained: Future[Any] = torch.ops.recscope._end_on_future(scope, fut)
        return chained


def install() -> None:
    internals.script_as(_C.record_function, record_function)
