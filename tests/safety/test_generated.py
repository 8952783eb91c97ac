"""Seeded random programs, checked against a simple model of what each observer should see."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

import recscope
from openers import OPENERS
from support import finish, fork, names, profile

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|deprecated|legacy)")

THREADS = 3  # Thread 0 is the test's own, and the only one that torch.profiler sees.
STEPS = 120


@dataclass(eq=False)
class Scope:
    name: str
    thread: int
    opener: object
    handle: object = None


@dataclass
class Listener:
    """The model. A listener knows the scopes that began while it listened. A scope's path is
    those of them that were open on its thread. It is counted if it ends in time."""

    real: object
    seen: object = None
    open: dict = field(default_factory=dict)
    begun: Counter = field(default_factory=Counter)
    ended: Counter = field(default_factory=Counter)

    def enter(self, scope):
        around = [other.name for other in self.open if other.thread == scope.thread]
        self.open[scope] = (*around, scope.name)
        self.begun[self.open[scope]] += 1

    def exit(self, scope):
        if scope in self.open:
            self.ended[self.open.pop(scope)] += 1


class Program:
    def __init__(self, seed, directory):
        self.random = random.Random(seed)
        self.directory = directory
        self.pools = [ThreadPoolExecutor(1) for _ in range(1, THREADS)]
        self.open, self.ended = [], []
        self.recorder = self.profiler = None
        self.observers = []
        self.checks = 0

    def on(self, thread, function):
        return function() if thread == 0 else self.pools[thread - 1].submit(function).result()

    def listeners(self, scope):
        profiler = self.profiler if scope.thread == 0 else None
        return filter(None, [self.recorder, profiler, *self.observers])

    def enter(self):
        opener = self.random.choice(list(OPENERS.values()))
        scope = Scope(self.random.choice("abc"), self.random.randrange(THREADS), opener)
        self.on(scope.thread, lambda: setattr(scope, "handle", opener.enter(scope.name)))
        self.open.append(scope)
        for listener in self.listeners(scope):
            listener.enter(scope)

    def end(self, how):
        """Any scope, on any thread: two times in three it is handed to another."""
        if self.open:
            scope = self.open.pop(self.random.randrange(len(self.open)))
            self.on(self.random.randrange(THREADS), lambda: how(scope))
            for listener in self.listeners(scope):
                listener.exit(scope)

    def exit(self):
        self.end(lambda scope: (scope.opener.exit(scope.handle), self.ended.append(scope)))

    def drop(self):
        self.end(lambda scope: setattr(scope, "handle", None))

    def exit_again(self):
        if self.ended:
            scope = self.random.choice(self.ended)
            self.on(self.random.randrange(THREADS), lambda: scope.opener.exit(scope.handle))

    def fork(self):
        def end_all():
            with recscope.record_function("child"):
                for scope in self.open:
                    scope.opener.exit(scope.handle)

        finish(fork(end_all))
        if self.recorder:
            self.recorder.ended["child",] += 1

    def toggle_recorder(self):
        model, self.recorder = self.recorder, None
        if model is None:
            self.recorder = Listener(recscope.record(self.directory))
            return
        model.real.stop()
        run = recscope.load(self.directory)
        assert {row.path: row.count for row in run.stats() if row.count} == model.ended
        assert Counter(e.path for e in run.events() if e.end_ns) == model.ended
        assert Counter(e.path for e in run.open_scopes()) == Counter(model.open.values())
        assert run.losses() == {}
        for file in self.directory.iterdir():
            file.unlink()
        self.checks += bool(model.ended)

    def toggle_profiler(self):
        model, self.profiler = self.profiler, None
        if model is None:
            self.profiler = Listener(profile().__enter__())
            return
        model.real.__exit__(None, None, None)
        ended, begun = (Counter(p[-1] for p in c.elements()) for c in (model.ended, model.begun))
        # Whether it shows those that are still open depends on the release.
        assert ended <= Counter(names(model.real)) <= begun
        self.checks += bool(ended)

    def add_observer(self):
        seen = Counter(), Counter()
        callbacks = (lambda event, paths=paths: paths.update([event.path]) for paths in seen)
        self.observers.append(Listener(recscope.observe(*callbacks), seen))

    def remove_observer(self):
        if self.observers:
            model = self.observers.pop(self.random.randrange(len(self.observers)))
            model.real.remove()
            assert (*model.seen, model.real.errors) == (model.begun, model.ended, 0)
            self.checks += bool(model.ended)

    def run(self):
        weights = {
            self.enter: 40,
            self.exit: 25,
            self.drop: 8,
            self.exit_again: 3,
            self.fork: 1,
            self.toggle_recorder: 4,
            self.toggle_profiler: 4,
            self.add_observer: 3,
            self.remove_observer: 3,
        }
        try:
            for step in self.random.choices(list(weights), list(weights.values()), k=STEPS):
                step()
        finally:
            if self.recorder:
                self.toggle_recorder()
            if self.profiler:
                self.toggle_profiler()
            while self.observers:
                self.remove_observer()
            while self.open:
                self.exit()
            for pool in self.pools:
                pool.shutdown()


@pytest.mark.parametrize("seed", range(int(os.environ.get("RECSCOPE_TEST_SEEDS", 60))))
def test_a_random_program(seed, tmp_path):
    program = Program(seed, tmp_path)
    program.run()
    assert program.checks > 0
