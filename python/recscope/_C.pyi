from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

from torch.futures import Future
from typing_extensions import Self

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

class record_function:
    name: str
    args: str | None
    def __init__(self, name: str, args: str | None = None) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def __call__(self, func: _F) -> _F: ...
    def _call_end_callbacks_on_future(self, fut: Future[_T]) -> Future[_T]: ...
