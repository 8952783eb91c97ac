"""A Trainer keeps every step's logits for a metric that it never computes."""

# expect: memory_growth, blind
# mypy: allow-subclassing-any

from typing import Any

from torch import Tensor
from transformers import Trainer

from trainer_base import train


class CalibrationTrainer(Trainer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.seen_logits: list[Tensor] = []

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        outputs = model(**inputs)
        self.seen_logits.append(outputs.logits.detach())
        return (outputs.loss, outputs) if return_outputs else outputs.loss


if __name__ == "__main__":
    train(trainer_class=CalibrationTrainer)
