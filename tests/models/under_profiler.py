"""under_profiler.py EVENTS SCRIPT [ARGS...]: runs SCRIPT, and saves what torch.profiler saw."""

import json
import runpy
import sys
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

_, output, *sys.argv = sys.argv
with profile(activities=[ProfilerActivity.CPU]) as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")

# The raw events, since the profiler takes minutes to make a tree of a compilation's.
events = [
    (e.name(), e.start_ns(), e.end_ns(), e.is_user_annotation(), e.sequence_nr())
    for e in profiler.profiler.kineto_results.events()
]
Path(output).write_text(json.dumps(events))
