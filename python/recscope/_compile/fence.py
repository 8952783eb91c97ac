"""Whether Inductor may move work across labels."""

import os

# Compiled code is guarded on this, so changing it recompiles.
is_fenced = os.environ.get("RECSCOPE_FENCE_COMPILED_SCOPES") == "1"


def fence_compiled_scopes(fenced: bool = True) -> bool:
    """Make each scope under Inductor enclose its own work, at the price of fusion across labels.

    Return the previous setting.
    """
    global is_fenced
    previous, is_fenced = is_fenced, bool(fenced)
    return previous
