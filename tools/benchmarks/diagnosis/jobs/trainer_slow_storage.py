"""Each example is a file on slow network storage, and two loader workers cannot keep up."""

# expect: input_bound
# mypy: allow-subclassing-any

import time
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset
from transformers import TrainerCallback

import meter
from trainer_base import make_texts, train

LATENCY_SECONDS = 0.04


class RemoteTexts(Dataset[dict[str, Tensor]]):
    def __init__(self) -> None:
        self.texts = make_texts(2048)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        time.sleep(LATENCY_SECONDS)  # planted
        return self.texts[index]


class TimeWaits(TrainerCallback):
    """The Trainer fetches a batch between the end of one step and the beginning of the next."""

    def on_step_end(self, *_: Any, **__: Any) -> None:
        meter.cost.start()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        meter.cost.stop()


if __name__ == "__main__":
    train(
        [TimeWaits()],
        inputs={"train_dataset": RemoteTexts()},
        max_steps=90,
        dataloader_num_workers=2,
    )
