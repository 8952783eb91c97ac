"""Keeps the plugins that were built on this machine.

It runs as a process of its own, so that the job imports none of its libraries. Each line that it
prints is a JSON list for builder.py, and begins with what happened.
"""

import hashlib
import json
import os
import platform
import tempfile
from pathlib import Path

import filelock
import platformdirs

from recscope._plugin import compiler
from recscope._plugin.libtorch import LibTorch, Unavailable
from recscope._plugin.prebuilt import PLUGIN

_LOG = "failed.log"
_DIGEST = "sha256.txt"


def _tell(event: str, detail: object = None) -> None:
    print(json.dumps([event, detail]), flush=True)


def _directory() -> Path:
    if given := os.environ.get("RECSCOPE_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(given)))
    return platformdirs.user_cache_path("recscope")


def _name_for(torch: LibTorch) -> str:
    """Return the name of the cache's directory for this torch.

    It depends on no path and no compiler, so that an image or a shared home can carry the cache.
    """
    host = [torch.library.stat().st_size, platform.machine(), platform.libc_ver()]
    parts = [(torch.root / "version.py").read_bytes(), repr(host).encode()]
    key = hashlib.sha256(b"".join([*parts, compiler.digest_of_sources()]))
    return f"torch-{torch.version}-{key.hexdigest()[:16]}"


def _digest_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def _is_whole(directory: Path) -> bool:
    """Whether the plugin matches its digest. Loading a damaged one would crash the job."""
    try:
        return _digest_of(directory / PLUGIN) == (directory / _DIGEST).read_bytes()
    except FileNotFoundError:
        return False


def _refuse_after_failure(directory: Path) -> None:
    raise Unavailable(
        "building one failed. That needs a C++20 compiler such as g++ 11, and 2 GB of memory. "
        f"Mend what {directory / _LOG} says, and run `recscope build`"
    )


def _build(torch: LibTorch, directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=directory, prefix=".") as draft:
        try:
            missing = compiler.build_plugin(torch, Path(draft))
        except compiler.Failed as failure:
            (directory / _LOG).write_text(str(failure), encoding="utf-8", errors="replace")
            _refuse_after_failure(directory)
        Path(draft, _DIGEST).write_bytes(_digest_of(Path(draft, PLUGIN)))
        # A process that has loaded an earlier plugin keeps the old file.
        for name in (_DIGEST, PLUGIN):
            Path(draft, name).replace(directory / name)
    (directory / _LOG).unlink(missing_ok=True)
    _tell("built", missing)


def _provide(torch: LibTorch, effort: str) -> Path:
    directory = _directory() / _name_for(torch)

    def is_done() -> bool:
        return effort != "force" and _is_whole(directory)

    if is_done():  # This takes no lock, since the cache may be read-only.
        return directory / PLUGIN
    if effort != "force" and (directory / PLUGIN).exists():
        _tell("damaged", str(directory / PLUGIN))
    if effort == "none":
        raise Unavailable("RECSCOPE_BUILD=never forbids building one now. Run `recscope build`")
    compiler.find_compiler()
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / "lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        _tell("waiting")
        lock.acquire()
    try:
        if not is_done():
            # Without this check, each rank and each later import would take minutes to fail in the
            # same way.
            if effort == "once" and (directory / _LOG).exists():
                _refuse_after_failure(directory)
            _tell("building", str(directory))
            _build(torch, directory)
    finally:
        lock.release()
    return directory / PLUGIN


def main(torch: str, effort: str) -> None:
    """See `Effort` in builder.py."""
    try:
        _tell("ready", str(_provide(LibTorch(Path(torch)), effort)))
    except Unavailable as error:
        _tell("unavailable", str(error))
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(1)  # The process that asked for the plugin has gone.
    except OSError as error:
        advice = "Set RECSCOPE_CACHE_DIR to a directory that can be written"
        is_of_cache = Path(error.filename or _directory()).is_relative_to(_directory())
        is_above_it = _directory().is_relative_to(error.filename or "")
        _tell(
            "unavailable",
            f"one cannot be built: {error}" + f". {advice}" * (is_of_cache or is_above_it),
        )
