"""What a process runs when `recscope attach` reaches it.

session.py copies this file, and adds a call of `enter`. That runs on the job's main thread between
any two of its instructions, so it must raise nothing, print nothing and leave nothing changed.
"""

import _thread
import contextlib
import ctypes
import fcntl
import functools
import importlib
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO


def _is_changing_torch() -> bool:
    """Whether torch is being imported or is compiling, when its modules are not safe to patch."""
    specs = (
        vars(each).get("__spec__")
        for name, each in sys.modules.copy().items()
        if name.partition(".")[0] == "torch" and type(each) is type(sys)
    )
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    is_compiling = context is not None and context.try_get() is not None
    return is_compiling or any(getattr(spec, "_initializing", False) for spec in specs)


@contextlib.contextmanager
def _unnoticed(plugin: str) -> Iterator[None]:
    """Let the block load that plugin, with no child process and no warning."""
    before = {name: os.environ.get(name) for name in ("RECSCOPE_BUILD", "RECSCOPE_RUN")}
    os.environ.update(RECSCOPE_BUILD="never", RECSCOPE_RUN=plugin)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


def _reply(path: str, answer: dict[str, Any]) -> None:
    with open(f"{path}.draft", "w") as file:
        json.dump(answer, file)
    os.rename(file.name, path)


def _begin(plan: dict[str, Any], lock: BinaryIO) -> dict[str, Any]:
    if _is_changing_torch():
        return {"is_busy": True}
    with _unnoticed(plan["plugin"]):
        attached = importlib.import_module("recscope._capture.attached")

        def on_end() -> None:
            _reply(plan["stopped"], {})

        if plan["config"]:
            attached.join_as_a_worker(plan["config"], lock, on_end)
            return {"config": plan["config"]}
        if attached.is_recording():
            return {"is_recording": True}
        return {"config": attached.begin(plan["directory"], lock, on_end)}


def _set_handler(number: int, handler: Any) -> None:
    """Change only the handler that Python calls. Keep the signal's flags and any native handler."""
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(256)
    sigaction(number, None, action)
    signal.signal(number, handler)
    sigaction(number, action, None)


def _handle(handler: Callable[..., object], errors: list[BaseException], *arguments: Any) -> None:
    try:
        handler(*arguments)
    except BaseException as error:
        errors.append(error)


@contextlib.contextmanager
def _keeping_errors_of_handlers(errors: list[BaseException]) -> Iterator[None]:
    """Collect what the job's signal handlers raise in the block, to raise it in the job later."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    ours = {n: functools.partial(_handle, x, errors) for n, x in handlers.items() if callable(x)}
    try:
        for number, handler in ours.items():
            _set_handler(number, handler)
        yield
    finally:
        for number, handler in ours.items():
            if signal.getsignal(number) is handler:
                _set_handler(number, handlers[number])


def _raise_in_the_job(error: BaseException) -> None:
    """Raise `error` wherever the main thread is, by queueing a pending call that fails."""

    class Raising:
        def __bool__(self) -> bool:
            raise error

    time.sleep(0.05)  # By then the main thread has left this file.
    python, raising = ctypes.PyDLL(None), ctypes.py_object(Raising())
    python.Py_IncRef(raising)
    python.Py_AddPendingCall(python.PyObject_IsTrue, raising)


def _enter(plan: dict[str, Any]) -> None:
    os.unlink(plan["script"])
    with contextlib.suppress(OSError):  # The command may have given up, and left only this script.
        os.rmdir(os.path.dirname(plan["script"]))
    with open(plan["lock"], "rb") as lock:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return  # The lock is free, so the command has been killed.
        try:
            answer = _begin(plan, lock)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
    _reply(plan["answer"], answer)


def enter(plan: dict[str, Any]) -> None:
    # Inside a compiled function, Dynamo would try to compile all that this calls.
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    callback = frames.set_eval_frame(None)
    errors: list[BaseException] = []
    try:
        with _keeping_errors_of_handlers(errors), contextlib.suppress(Exception):
            _enter(plan)  # If that fails, there is nobody left to tell.
    except BaseException as error:
        # A signal came just before or just after the block that collects their errors.
        errors.append(error)
    finally:
        frames.set_eval_frame(callback)
    if errors:
        _thread.start_new_thread(_raise_in_the_job, (errors[0],))
