"""Each rank uploads its metrics at steps of its own."""

# expect: straggler
# ranks: 2

import time

import torch.distributed as dist

import meter
from ddp_base import Rows, make_loader, make_model, train
from fsdp_base import shard


def upload(step: int) -> None:
    if step % 4 == 2 * dist.get_rank():
        with meter.cost:
            time.sleep(0.1)  # planted


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(shard(make_model()), make_loader(Rows(batches=100)), upload)
