"""Memory climbs steadily during inference because itertools.cycle saves every batch that the
loader yields in order to replay it.
The fix loops over the loader in a plain generator.
Source: https://github.com/DeepLearnPhysics/lartpc_mlreco3d/pull/77
"""

# harm: memory
# words: itertools, cycle(
import itertools
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

fixed = sys.argv[1:] == ["fixed"]
torch.manual_seed(0)


class Events(Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        return torch.rand(3, 128, 128, generator=torch.Generator().manual_seed(index))


def endless(loader):
    while True:
        yield from loader


loader = DataLoader(Events(), batch_size=8)
model = nn.Sequential(
    nn.Conv2d(3, 24, 3, 2),
    nn.ReLU(),
    nn.Conv2d(24, 48, 3, 2),
    nn.ReLU(),
    nn.Conv2d(48, 64, 3),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
).eval()
batches = endless(loader) if fixed else itertools.cycle(loader)  # cause
total = 0.0
with torch.no_grad():
    for _step in range(180):  # training loop
        images = next(batches)  # cause
        total += model(images).mean().item()
print("total", total)
