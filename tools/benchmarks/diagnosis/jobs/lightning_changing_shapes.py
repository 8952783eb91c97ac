"""The batch size ramps up under a model that was compiled for static shapes."""

# expect: recompiles

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import meter
from lightning_base import CLASSES, FEATURES, Batch, Classifier, train


class Compiled(Classifier):
    def __init__(self) -> None:
        super().__init__()
        self.predict = torch.compile(self.forward, backend="aot_eager", dynamic=False)
        self.batch_size = 0

    def training_step(self, batch: Batch, index: int) -> Tensor:
        rows, labels = batch
        # The first compilation is not part of the fault.
        if index and len(rows) != self.batch_size:
            meter.cost.start()
        logits = self.predict(rows)  # planted
        meter.cost.stop()
        self.batch_size = len(rows)
        return F.cross_entropy(logits, labels)


if __name__ == "__main__":
    rows = torch.randn(4096, FEATURES)
    dataset = TensorDataset(rows, rows[:, :CLASSES].argmax(1))
    batches = [torch.randint(len(rows), (128 + step // 30 * 8,)).tolist() for step in range(240)]
    train(Compiled(), [DataLoader(dataset, batch_size=None, sampler=batches)])
