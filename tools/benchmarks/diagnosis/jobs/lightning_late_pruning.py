"""Pruning begins after a warm-up, and from then on finds its thresholds again at every step."""

# expect: slowdown
# mypy: allow-subclassing-any

from typing import Any

import lightning
import torch

import meter
from lightning_base import Classifier, make_loader, train

FIRST_STEP = 130


class Prune(lightning.Callback):
    def on_train_batch_end(self, trainer: Any, model: Classifier, *_: Any) -> None:
        if trainer.global_step < FIRST_STEP:
            return
        with meter.cost, torch.no_grad():
            for weight in model.blocks.parameters():
                weight.mul_(weight.abs() >= weight.abs().median())  # planted


if __name__ == "__main__":
    train(Classifier(), [make_loader(batches=280)], [Prune()])
