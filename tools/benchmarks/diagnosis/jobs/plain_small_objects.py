"""The loop keeps its latest keypoints as Python lists, which keeps the garbage collector busy.

The job never asks for a collection, so no line is planted.
"""

# expect: gc

import collections
import gc

import torch

import meter
from plain_base import BATCH_SIZE, Images, make_loader, make_model, make_optimizer, train_step


def time_collection(phase: str, _: object) -> None:
    if phase == "start":
        meter.cost.start()
    else:
        meter.cost.stop()


def main() -> None:
    model = make_model()
    optimizer = make_optimizer(model)
    loader = make_loader(Images(batches=240))
    keypoints = torch.randint(32, (BATCH_SIZE, 1400, 2))
    latest: collections.deque[object] = collections.deque(maxlen=10)
    gc.callbacks.append(time_collection)
    with meter.training:
        for batch in loader:  # training loop
            train_step(model, optimizer, batch)
            latest.append(keypoints.tolist())
    gc.callbacks.remove(time_collection)


if __name__ == "__main__":
    main()
