"""After a while, one rank's shard of the data is on slow storage."""

# expect: straggler
# ranks: 2, late 1

import time

import torch.distributed as dist
from torch import Tensor, nn

import meter
from ddp_base import Rows, make_loader, make_model, train


class Shard(Rows):
    read = 0

    def __getitem__(self, index: int) -> Tensor:
        self.read += 1
        if dist.get_rank() == 1 and self.read > 50:
            with meter.cost:
                time.sleep(0.03)  # planted
        return super().__getitem__(index)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(nn.parallel.DistributedDataParallel(make_model()), make_loader(Shard()))
