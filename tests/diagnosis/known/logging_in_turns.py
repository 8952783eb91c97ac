"""Each rank summarizes its weights at steps of its own, and the other waits for that.

The fix has both do it at the same step.
"""

# harm: time
# words: at the same step
# ranks: 2

import sys

import torch
import torch.distributed as dist
from torch import nn

fixed = sys.argv[1:] == ["fixed"]
dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch, offset = torch.rand(2048, 256), 0 if fixed else 10 * dist.get_rank()
for step in range(400):
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()
    if step % 20 == offset:
        summary = [sorted(each.flatten().tolist() * 8)[::1000] for each in model.parameters()]
dist.destroy_process_group()
