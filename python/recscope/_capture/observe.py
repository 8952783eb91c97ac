"""Callbacks as scopes begin and end."""

import atexit
import functools
import traceback
from collections.abc import Callable, Iterable

from recscope import _C
from recscope._C import Event
from recscope._common.warning import warn
from recscope._labels.signals import is_from_a_handler
from recscope._torch import internals

Callback = Callable[[Event], object]


class Observer:
    """What `observe` returns. Also a context manager.

    `errors` is the number of callbacks that have raised.
    """

    def __init__(
        self,
        callbacks: list[Callback | None],
        kinds: tuple[str, ...],
        inputs: bool,
        sample: float,
    ) -> None:
        self.errors = 0
        self._callbacks = [
            None if each is None else functools.partial(self._call, each) for each in callbacks
        ]
        on_enter, on_exit = self._callbacks
        self._native = _C.Observer(on_enter, on_exit, kinds, bool(inputs), sample)
        _active.add(self)

    def remove(self) -> None:
        """Stop observing. No callback is called after this returns."""
        self._native.remove()
        self._callbacks = []
        _active.discard(self)

    def __enter__(self) -> "Observer":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()

    def _call(self, callback: Callback, event: Event) -> None:
        try:
            callback(event)
        except BaseException as error:
            if is_from_a_handler(error):
                raise  # The extension raises it again, in the user's code.
            self.errors += 1
            if self.errors == 1:
                trace = traceback.format_exc()
                warn(f"an observer raised, and is not reported again:\n{trace}", RuntimeWarning)


# An observer lasts until it is removed, whether or not the user keeps it.
_active: set[Observer] = set()
internals.never_compile(Observer._call, recursively=True)


@atexit.register
def _remove_all() -> None:
    # Callbacks must end before the interpreter shuts down, since it then kills any thread that asks
    # for the GIL.
    for observer in list(_active):
        observer.remove()


def observe(
    on_enter: Callback | None = None,
    on_exit: Callback | None = None,
    kinds: Iterable[str] = ("user",),
    inputs: bool = False,
    sample: float = 1.0,
) -> Observer:
    """Call `on_enter(event)` and `on_exit(event)` for each scope, on whichever thread it runs.

    `kinds` are any of "user", "op", "backward" and "script". With `inputs`, events carry their
    inputs. `sample` is the share of events to be told of; each gets both calls or neither.
    """
    callbacks = [on_enter, on_exit]
    for callback in callbacks:
        if callback is not None and not callable(callback):
            raise TypeError(f"observe needs functions or None, not {type(callback).__name__}")
    return Observer(callbacks, (kinds,) if isinstance(kinds, str) else tuple(kinds), inputs, sample)
