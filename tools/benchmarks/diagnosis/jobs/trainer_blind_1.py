"""A callback takes a percentile of every gradient at every step."""

# expect: hot_spot, blind
# mypy: allow-subclassing-any

from typing import Any

from transformers import TrainerCallback

import meter
from trainer_base import train


class GradientMonitor(TrainerCallback):
    def __init__(self) -> None:
        self.outliers: dict[str, float] = {}

    def on_pre_optimizer_step(self, *_: Any, model: Any, **__: Any) -> None:
        with meter.cost:
            for name, weight in model.named_parameters():
                self.outliers[name] = weight.grad.abs().quantile(0.99).item()  # planted


if __name__ == "__main__":
    train([GradientMonitor()], max_steps=200)
