"""A child that is forked while other threads hold the plugin's locks, without the GIL."""

import pytest

from support import run_python

# With a queue in place, each scope also asks LibTorch for its profiler, under LibTorch's lock.
PROGRAM = """
    import os, signal, sys, threading, warnings
    import torch
    from recscope import record_function
    from support import jit

    warnings.simplefilter("ignore")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.label = record_function("layer")._script_state

        def forward(self, times: int):
            for _ in range(times):
                self.label.enter("a name that is too long for a small string", None)
                self.label.exit()

    model = jit.script(Model())
    label = model.label
    for _ in range(10):
        model(2)
    queue = torch.ops.recscope.observe() if sys.argv[1] == "queue" else None
    done = threading.Event()

    def spin():
        while not done.is_set():
            model(5000)
            queue is None or queue.take()

    threads = [threading.Thread(target=spin, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for number in range(150):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            label.enter("child", None)
            label.exit()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, f"child {number} hung"
    done.set()
    for thread in threads:
        thread.join()
"""


@pytest.mark.parametrize("lock", ["label", "queue"])
def test_the_child_can_open_a_scope(lock):
    run_python(PROGRAM, lock)
