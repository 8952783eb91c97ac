"""The training steps that the benchmarks of whole jobs run."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from transformer import Transformer, train_step


class Workload(NamedTuple):
    model: nn.Module
    step: Callable[[], object]


def demo() -> Workload:
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    return Workload(model, functools.partial(train_step, model, optimizer))


def _blocks(count: int) -> nn.Sequential:
    blocks = (nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()) for _ in range(count))
    return nn.Sequential(*blocks)


def _training(model: nn.Module) -> Workload:
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-6), torch.rand(2, 8)

    def step() -> None:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return Workload(model, step)


def overhead() -> Workload:
    return _training(_blocks(40))


def sharded() -> Workload:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    store = torch._C._distributed_c10d.HashStore()
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    model, mesh = _blocks(8), init_device_mesh("cpu", (1,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return _training(model)


WORKLOADS = {"demo": demo, "overhead": overhead, "sharded": sharded}
TITLES = {
    "demo": "The demo's step",
    "overhead": "A step that is all overhead",
    "sharded": "CPU time of an FSDP2 step",
}
