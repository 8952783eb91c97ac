"""Prediction slows as it goes: each batch is concatenated onto all earlier ones, which copies
them.

The fix concatenates once.
"""

# harm: time

import sys

import torch
from torch import nn

fixed = sys.argv[1:] == ["fixed"]
model = nn.Sequential(
    nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 500)
).eval()
loader = torch.utils.data.DataLoader(torch.randn(20_000, 128), batch_size=64)
parts, predictions = [], torch.empty(0, 500)
with torch.inference_mode():
    for x in loader:  # training loop
        scores = model(x)
        if fixed:
            parts.append(scores)
        else:
            predictions = torch.cat([predictions, scores])  # cause
if fixed:
    predictions = torch.cat(parts)
