"""Runs saved models where recscope cannot be imported: consumer.py FILE...

It prints, as JSON, the output of each or why it has none.
"""

import json
import sys

import torch
from programs import Net, batch, describe

from support import jit


def load_ahead_of_time(path):
    with open(path, "rb") as file, torch._dynamo.config.patch(enable_aot_compile=True):
        function = torch.compiler.load_compiled_function(file)
    torch.manual_seed(0)
    return lambda x: function(Net(), x)


LOADERS = {
    "aot": load_ahead_of_time,
    "jit": jit.load,
    "model": lambda path: torch.load(path, weights_only=False),
    "pt2": lambda path: torch.export.load(path).module(),
}


def outcome_of(path):
    try:
        return {"output": describe(LOADERS[path.rpartition(".")[2]](path)(batch()))}
    except Exception as error:
        return {"error": repr(error)}


if __name__ == "__main__":
    sys.modules["recscope"] = None
    print(json.dumps({path: outcome_of(path) for path in sys.argv[1:]}))
