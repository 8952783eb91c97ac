"""The one way in which recscope extends a compiler that has no hook for it."""

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str, extension: Callable[..., Any]) -> None:
    """Make `owner.name(...)` call `extension(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def extended(*args: Any, **kwargs: Any) -> Any:
        return extension(original, *args, **kwargs)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    setattr(owner, name, staticmethod(extended) if is_static else extended)
