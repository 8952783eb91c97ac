"""What a process runs when `recscope attach` reaches it.

session.py copies this file, and adds a call of `enter`. That runs on the job's main thread between
any two of its instructions, so it must raise nothing, print nothing and leave nothing changed.
"""

import _thread
import contextlib
import fcntl
import importlib
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any


def _is_changing_torch() -> bool:
    """recscope patches some of torch's modules, which must then be whole and at rest."""
    specs = (
        vars(each).get("__spec__")
        for name, each in sys.modules.copy().items()
        if name.partition(".")[0] == "torch" and type(each) is type(sys)
    )
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    is_compiling = context is not None and context.try_get() is not None
    return is_compiling or any(getattr(spec, "_initializing", False) for spec in specs)


@contextlib.contextmanager
def _unnoticed(plugin: list[str]) -> Iterator[None]:
    """Let the block load that plugin, with no child process and no warning."""
    before = {name: os.environ.get(name) for name in ("RECSCOPE_BUILD", "RECSCOPE_RUN")}
    os.environ.update(RECSCOPE_BUILD="never", RECSCOPE_RUN=json.dumps(plugin))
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


def _begin(plan: dict[str, Any], lock: int) -> dict[str, Any]:
    if _is_changing_torch():
        return {"is_busy": True}
    with _unnoticed(plan["plugin"]):
        attached = importlib.import_module("recscope._capture.attached")

        def on_end() -> None:
            _reply(plan["farewell"], {})

        if plan["invitation"]:
            attached.join(plan["invitation"], os.dup(lock), on_end)
            return {"invitation": plan["invitation"]}
        if attached.is_recording():
            return {"is_recording": True}
        return {"invitation": attached.begin(plan["directory"], os.dup(lock), on_end)}


def _interrupt_later() -> None:
    time.sleep(0.1)
    _thread.interrupt_main()


def _enter(plan: dict[str, Any]) -> None:
    os.unlink(plan["script"])
    with contextlib.suppress(OSError):  # The command may have given up, and left only this script.
        os.rmdir(os.path.dirname(plan["script"]))
    with open(plan["lock"], "rb") as lock:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return  # The command has been killed.
        try:
            answer = _begin(plan, lock.fileno())
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
    _reply(plan["answer"], answer)


def enter(plan: dict[str, Any]) -> None:
    # Inside a compiled function, Dynamo would try to compile all that this calls.
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    callback = frames.set_eval_frame(None)
    try:
        _enter(plan)
    except KeyboardInterrupt:  # It is meant for the job's own code.
        _thread.start_new_thread(_interrupt_later, ())
    except Exception:  # There is nobody left to tell.
        return
    finally:
        frames.set_eval_frame(callback)
