"""A Trainer keeps its latest predictions in a cache, which fills up and then levels off."""

# expect: nothing
# options: --memory
# mypy: allow-subclassing-any

from collections import deque
from typing import Any

from torch import Tensor
from transformers import Trainer

from trainer_base import train


class CachingTrainer(Trainer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.predictions: deque[Tensor] = deque(maxlen=64)

    def compute_loss(self, model: Any, inputs: Any, **options: Any) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **options)
        probabilities = outputs.logits.detach().softmax(-1)
        self.predictions.append(probabilities)
        return loss


if __name__ == "__main__":
    train(trainer_class=CachingTrainer, max_steps=200)
