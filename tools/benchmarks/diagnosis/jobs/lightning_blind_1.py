"""Each step logs a statistic of all predictions so far, so each takes longer than the last."""

# expect: slowdown, blind

import torch
from torch import Tensor
from torch.nn import functional as F

import meter
from lightning_base import Batch, Classifier, make_loader, train


class Monitored(Classifier):
    def __init__(self) -> None:
        super().__init__()
        self.confidences: list[Tensor] = []

    def training_step(self, batch: Batch, index: int) -> Tensor:
        rows, labels = batch
        logits = self(rows)
        self.confidences.append(logits.detach().softmax(1).topk(5).values)
        with meter.growth:
            ranked = torch.cat(self.confidences).flatten().sort().values  # planted
        self.log("median_confidence", ranked[len(ranked) // 2])
        return F.cross_entropy(logits, labels)


if __name__ == "__main__":
    train(Monitored(), loaders=[make_loader(batches=240)])
