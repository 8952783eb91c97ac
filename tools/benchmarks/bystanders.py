"""What loading the plugin costs code that does not use it.

A plugin cannot be unloaded, and two processes differ by more than the effect
measured. So one process forks again and again, and half of its children load it.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator

import torch
from harness import Row, in_child, interleave, statement

CASES = {
    "torch.profiler.record_function": ('with record_function("layer"): pass', 1_000),
    "x + x": ("x + x", 5_000),
}
ROUNDS = 31


def _sample_in_child(library: str | None) -> dict[str, float]:
    def sample() -> dict[str, float]:
        if library is not None:
            torch.ops.load_library(library)  # type: ignore[no-untyped-call]
        names = {"record_function": torch.profiler.record_function, "x": torch.ones(4)}
        samples = interleave({case: statement(*CASES[case], **names) for case in CASES}, rounds=5)
        return {case: statistics.median(samples[case]) for case in CASES}

    return in_child(sample)


def rows() -> Iterator[Row]:
    import recscope

    command = [sys.executable, __file__, recscope.library_path()]
    pairs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for case in CASES:
        loaded, plain = ([pair[side][case] for pair in pairs] for side in (0, 1))
        yield Row(f"{case}, plugin loaded against not", loaded, plain, 1.05)


if __name__ == "__main__":
    json.dump(
        [(_sample_in_child(sys.argv[1]), _sample_in_child(None)) for _ in range(ROUNDS)], sys.stdout
    )
