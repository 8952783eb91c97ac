"""A Trainer keeps the predictions of every step, for a report at the end."""

# expect: memory_growth, blind
# options: --memory
# mypy: allow-subclassing-any

from typing import Any

from torch import Tensor
from transformers import Trainer

from trainer_base import train


class HoardingTrainer(Trainer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.predictions: list[Tensor] = []

    def compute_loss(self, model: Any, inputs: Any, **options: Any) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **options)
        probabilities = outputs.logits.detach().softmax(-1)  # planted
        self.predictions.append(probabilities)
        return loss


if __name__ == "__main__":
    train(trainer_class=HoardingTrainer, max_steps=200)
