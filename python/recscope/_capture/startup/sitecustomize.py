"""`recscope run` puts this directory on PYTHONPATH, so every Python that the job starts runs this.

That may be any Python, so this file keeps to what even Python 2 can parse. The next entries of
PYTHONPATH encode the run's options, as file names below this directory. See ../bootstrap.py.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_pieces = [os.path.basename(entry) for entry in sys.path if os.path.dirname(entry) == _here]
sys.path[:] = [e for e in sys.path if _here not in (os.path.abspath(e), os.path.dirname(e))]

if _pieces and sys.hexversion >= 0x030A0000:
    from importlib.machinery import SourceFileLoader

    _bootstrap = type(sys)("_recscope_bootstrap")
    _bootstrap.__file__ = os.path.join(os.path.dirname(_here), "bootstrap.py")
    SourceFileLoader(_bootstrap.__name__, _bootstrap.__file__).exec_module(_bootstrap)
    _bootstrap.watch_for_torch(_pieces)

# Run the sitecustomize that this one hides, if there is one.
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)
