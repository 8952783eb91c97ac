"""The dataset parses its whole file of annotations for each example, in a loader worker."""

# expect: input_bound, blind

import json
import tempfile
from pathlib import Path

import torch

import meter
from plain_base import Batch, Images, make_loader, make_model, make_optimizer, train_step


class AnnotatedImages(Images):
    def __init__(self, batches: int, annotations: Path) -> None:
        super().__init__(batches)
        self.annotations = annotations

    def __getitem__(self, index: int) -> Batch:
        name = f"train/{index % 256:08}.jpg"
        label = json.loads(self.annotations.read_text())[name]  # planted
        return self.images[index % 256], torch.tensor(label)


def main(annotations: Path) -> None:
    annotations.write_text(json.dumps({f"train/{n:08}.jpg": n % 10 for n in range(12_000)}))
    model = make_model()
    optimizer = make_optimizer(model)
    loader = make_loader(AnnotatedImages(160, annotations), workers=1)
    with meter.training:
        meter.cost.start()
        for batch in loader:  # training loop
            meter.cost.stop()
            train_step(model, optimizer, batch)
            meter.cost.start()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory, "annotations.json"))
