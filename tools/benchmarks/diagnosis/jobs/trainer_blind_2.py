"""A callback compresses a backup of the run's directory after each quick checkpoint."""

# expect: stall, blind
# mypy: allow-subclassing-any

import shutil
import tempfile
from typing import Any

from transformers import TrainerCallback

import meter
from trainer_base import train


class Backup(TrainerCallback):
    def __init__(self, destination: str) -> None:
        self.destination = destination

    def on_save(self, arguments: Any, *_: Any, **__: Any) -> None:
        with meter.cost:
            shutil.make_archive(self.destination, "bztar", arguments.output_dir)  # planted


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        train(
            [Backup(f"{directory}/backup")],
            max_steps=210,
            save_strategy="steps",
            save_steps=45,
            save_total_limit=1,
        )
