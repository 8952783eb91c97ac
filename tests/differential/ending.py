"""A job that ends inside a module's call: ending.py STATEMENT"""

import atexit
import sys

from programs import Around, Net, batch
from torch import nn


class Ends(nn.Module):
    def forward(self, x):
        exec(sys.argv[1])


atexit.register(print, "at exit")
print(Net()(batch()).shape, flush=True)
try:
    Around(Ends())(batch())
finally:
    print("unwound")
