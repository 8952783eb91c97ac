"""Finds what a stuck thread waits for: another thread, a child process or native code."""

import itertools
import os
import signal
from collections.abc import Iterator

from recscope._analysis.blame import name_line, own_frame
from recscope._analysis.facts import Facts
from recscope._reading.formatting import escape
from recscope._reading.frames import Frame
from recscope._reading.notes import Death, Stuck, StuckThread, Waker

_MOST_THREADS, _MOST_FUNCTIONS = 3, 4
# These modules wait with a timeout, but only to check that the job's other threads and processes
# are alive. The timeout does not end their wait.
_POLLING = ("torch/utils/data/", "multiprocessing/", "subprocess.py", "concurrent/futures/")
# How the names of the interpreter's native functions begin.
_OF_PYTHON = ("Py", "_Py", "cfunction", "method_", "ffi_", "libffi", "_ctypes", "python")


def _waits_for_the_job(facts: Facts, thread: StuckThread) -> bool:
    """Whether only another thread or process of the job can wake the thread."""
    stack = facts.steps.stack(thread.frame)
    if thread.waker in (Waker.LOCK, Waker.PIPE, Waker.CHILD):
        return True
    called = list(itertools.takewhile(lambda each: each.is_library, reversed(stack)))
    if any(frame.module.startswith(_POLLING) for frame in called):
        return thread.waker != Waker.ANYTHING
    # A timer in a library's own thread, such as a progress bar's, cannot unblock the job.
    is_a_librarys = len(called) == len(stack) and any(x.module != "threading.py" for x in stack)
    return thread.waker in (Waker.TIMER, Waker.TIMED_LOCK) and is_a_librarys


def is_deadlock(facts: Facts) -> bool:
    """Whether all of the process's threads and descendants wait, and only for each other."""
    stuck = facts.steps.notes.stuck
    if stuck is None or stuck.free or not stuck.threads:
        return False
    return all(_waits_for_the_job(facts, thread) for thread in stuck.threads)


def native_stack(facts: Facts) -> list[str]:
    """Return the stuck thread's native functions, from the innermost up to the interpreter."""
    names = facts.steps.notes.stuck.native if facts.steps.notes.stuck else ()
    own = itertools.takewhile(lambda name: not name.startswith(_OF_PYTHON), names)
    return [escape(name) for name, _ in itertools.groupby(own)]


def _ending(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"has ended with status {os.WEXITSTATUS(status)}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(os.WTERMSIG(status), 'a signal')}"


def _error(death: Death) -> str:
    return escape(death.error) + (f" at {name_line(death.line)}" if death.line else "")


def _ended_children(facts: Facts, stuck: Stuck) -> list[tuple[int, int]]:
    """Return the pid and the status of each ended child that may explain the wait. That includes a
    killed worker of a multiprocessing pool, which the pool replaces and then awaits for ever."""
    killed = facts.steps.notes.killed_child
    is_in_a_pool = any(frame.module == "multiprocessing/pool.py" for frame in facts.stuck_stack)
    return [*stuck.ended, *([killed] if killed and is_in_a_pool else [])]


def _others(facts: Facts, stuck: Stuck) -> Iterator[tuple[str, Frame | None]]:
    """Yield a sentence on each child and thread that may be involved, with any line to blame."""
    first, *others = stuck.threads
    for pid, status in _ended_children(facts, stuck)[:2]:
        if death := facts.peers.deaths.get(pid):
            yield f"Its child {pid} has died of {_error(death)}.", death.line
        else:
            yield f"Its child {pid} {_ending(status)}.", None
    if first.waker == Waker.CHILD and first.awaited:
        yield f"It waits for its child {first.awaited}.", None
    lines: dict[Frame, StuckThread] = {}
    for thread in sorted(others, key=lambda each: each.tid != first.awaited):
        if (frame := own_frame(facts.steps.stack(thread.frame))) and not frame.is_library:
            lines.setdefault(frame._replace(parent=0), thread)
    if first.waker == Waker.ANYTHING:  # The stuck thread is not known to wait for these.
        return
    for frame, thread in list(lines.items())[:_MOST_THREADS]:
        who = "The thread that holds its mutex" if thread.tid == first.awaited else "Another thread"
        verb = "is" if thread.waker == Waker.ANYTHING else "waits"
        yield f"{who} {verb} at {name_line(frame)}.", frame if thread.tid == first.awaited else None


def _waits_for_a_thread(facts: Facts) -> bool:
    """Whether the stuck thread waits on a queue, an event or the like, which another thread must
    serve. A bare lock does not count, since anyone may hold it."""
    if any(frame.module.startswith("multiprocessing/") for frame in facts.stuck_stack[-4:]):
        return False
    return any(frame.module == "threading.py" for frame in facts.stuck_stack[-1:])


def describe(facts: Facts) -> tuple[str, Frame | None, str | None]:
    """Return sentences about the wait. If its cause is elsewhere, such as in a thread that has
    died, also return the line of that cause and advice."""
    notes = facts.steps.notes
    # A failed task only explains a wait on a queue, since a wait for its future would have raised.
    is_on_a_queue = any(frame.module == "queue.py" for frame in facts.stuck_stack[-2:])
    stuck, dead = notes.stuck, notes.dead_thread or (notes.failed_task if is_on_a_queue else None)
    if dead and _waits_for_a_thread(facts):
        who = "The" if notes.dead_thread else "A task of the"
        return (
            f'{who} thread "{escape(dead.name)}" has died of {_error(dead)}.',
            dead.line,
            "Mend that error, and have the thread hand any exception to whoever waits for it.",
        )
    if not stuck or not stuck.threads:
        return "", None, None
    found = list(_others(facts, stuck))
    # A wait in a library's Python, as for a queue, needs no native stack to explain it.
    is_plain = stuck.threads[0].waker != Waker.ANYTHING and any(
        frame.is_library for frame in facts.stuck_stack[-1:]
    )
    if (names := native_stack(facts)) and not is_plain:
        found.append((f"Its native stack is {' < '.join(names[:_MOST_FUNCTIONS])}.", None))
    if (dead := notes.dead_thread) and stuck.threads[0].waker in (Waker.LOCK, Waker.TIMED_LOCK):
        found.append((f'Earlier, the thread "{escape(dead.name)}" died of {_error(dead)}.', None))
    is_dead = any(status for _, status in _ended_children(facts, stuck))
    advice = "Look in the job's output for why that child has ended." if is_dead else None
    return " ".join(text for text, _ in found), next((x for _, x in found if x), None), advice
