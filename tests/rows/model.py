"""What each row should hold, worked out tick by tick from what a program says that it does."""

from collections import Counter, defaultdict

UNATTRIBUTED = ("(unattributed)",)


class Call:
    def __init__(self, path, inside):
        self.path = path
        self.inside = inside  # The call whose time it is taking, or None.
        self.is_suspended = False


class Model:
    def __init__(self):
        self.rows = defaultdict(Counter)
        self.open = []
        self.wall_ns = self.gc_ns = 0

    def begin(self, name, inside):
        call = Call((*(inside.path if inside else ()), name), inside)
        self.open.append(call)
        return call

    def end(self, call):
        self.open.remove(call)
        self.rows[call.path]["count"] += 1

    def around(self, call):
        while call:
            yield call
            call = call.inside

    def tick(self, ns, busy=None):
        """`busy` is the call in which a backward pass or a collection takes this time."""
        self.wall_ns += ns
        running = [c for c in self.open if not any(a.is_suspended for a in self.around(c))]
        for call in running:
            self.rows[call.path]["total_ns"] += ns
            if call is not busy and not any(other.inside is call for other in running):
                self.rows[call.path]["self_ns"] += ns

    def charge(self, ns, path, is_rerun):
        for each in [path[: n + 1] for n in range(len(path))] or [UNATTRIBUTED]:
            self.rows[each]["backward_ns"] += ns
            self.rows[each]["rerun_ns"] += ns * is_rerun
