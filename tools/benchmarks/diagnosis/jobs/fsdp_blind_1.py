"""A third of the batches are still stored as JSON, and the ranks take turns to parse one."""

# expect: straggler, blind
# ranks: 2

import json

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

import meter
from ddp_base import Rows, make_model, train
from fsdp_base import shard


class PartlyMigratedRows(Rows):
    def __init__(self, batches: int) -> None:
        super().__init__(batches)
        self.legacy = [json.dumps(batch.tolist()) for batch in self.rows]

    def __getitem__(self, index: int) -> Tensor:
        if index % 3:
            return super().__getitem__(index)
        with meter.cost:
            return torch.tensor(json.loads(self.legacy[index % 8]))  # planted


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rows = PartlyMigratedRows(batches=40)
    # Unshuffled, a step has two consecutive batches, so at most one of them is JSON.
    loader = DataLoader(rows, batch_size=None, sampler=DistributedSampler(rows, shuffle=False))
    train(shard(make_model()), loader)
