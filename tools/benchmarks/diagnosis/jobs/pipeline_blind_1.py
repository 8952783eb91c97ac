"""The last stage counts dead units in each forward pass, with a Python loop over the units."""

# expect: straggler, blind
# ranks: 2, late 1

import torch.distributed as dist
from torch import Tensor, nn

import meter
from ddp_base import make_model
from pipeline_base import train

THRESHOLD = 1e-3


class DeadUnitCounter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.counts: list[int] = []

    def forward(self, activations: Tensor) -> Tensor:
        units = activations.detach().T
        with meter.cost:
            dead = sum(1 for unit in units if unit.abs().mean() < THRESHOLD)  # planted
        self.counts.append(dead)
        return activations


if __name__ == "__main__":
    dist.init_process_group("gloo")
    module = make_model(blocks=3)
    if dist.get_rank() == dist.get_world_size() - 1:
        module.append(DeadUnitCounter())
    train(module)
