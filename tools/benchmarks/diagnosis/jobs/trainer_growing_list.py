"""A Trainer counts repeated phrases by searching a list that grows with each step."""

# expect: slowdown
# mypy: allow-subclassing-any

from typing import Any

from transformers import Trainer

import meter
from trainer_base import train


class CountingTrainer(Trainer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.seen: list[int] = []
        self.repeats = 0

    def training_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        phrases = [hash(tuple(each)) for each in inputs["input_ids"].view(-1, 2).tolist()]
        with meter.growth:
            self.repeats += sum(map(self.seen.count, phrases))  # planted
        self.seen += phrases
        return super().training_step(model, inputs, *arguments, **options)


if __name__ == "__main__":
    train(trainer_class=CountingTrainer, max_steps=180)
