"""A callback that was added against running out of memory collects garbage every few batches."""

# expect: gc, blind
# mypy: allow-subclassing-any

import gc
from typing import Any

import lightning
import torch

import meter
from lightning_base import Classifier, make_loader, train


class FreeMemory(lightning.Callback):
    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step % 16 == 0:
            with meter.cost:
                gc.collect()  # planted
            torch.cuda.empty_cache()


if __name__ == "__main__":
    train(Classifier(), [make_loader(batches=230)], [FreeMemory()])
