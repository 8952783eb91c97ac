"""The first stage of a pipeline looks something up for each micro-batch."""

# expect: straggler
# ranks: 2, late 0

import time

import torch.distributed as dist
from torch import Tensor, nn

import meter
from ddp_base import make_model
from pipeline_base import train


class Lookup(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        with meter.cost:
            time.sleep(0.012)  # planted
        return x


if __name__ == "__main__":
    dist.init_process_group("gloo")
    stage = make_model(blocks=3)
    train(nn.Sequential(Lookup(), stage) if dist.get_rank() == 0 else stage)
