"""Once warm-up is over, rank 0 tracks the spectrum of each weight's gradient in a backward hook."""

# expect: straggler, blind
# ranks: 2, late 0

import torch
import torch.distributed as dist
from torch import Tensor, nn

import meter
from ddp_base import Rows, make_loader, make_model, train

WARM_UP_STEPS = 50


class GradientMonitor:
    def __init__(self, model: nn.Module) -> None:
        self.weights = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
        self.stable_ranks: list[float] = []

    def record(self, gradient: Tensor) -> None:
        with meter.cost:
            spectrum = torch.linalg.svdvals(gradient)  # planted
        self.stable_ranks.append(float(spectrum.square().sum() / spectrum[0].square()))

    def after_step(self, step: int) -> None:
        if step == WARM_UP_STEPS and dist.get_rank() == 0:
            for weight in self.weights:
                weight.register_hook(self.record)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(make_model())
    train(model, make_loader(Rows()), GradientMonitor(model).after_step)
