import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_dynamo():
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
