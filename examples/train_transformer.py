"""Trains a small transformer. One step waits for a slow disk, to give the report a find."""

import time

import torch
from transformer import Transformer, load_batch, train_on

from recscope import record_function

STEPS = 60
SLOW_STEP = 41


def main() -> None:
    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for step in range(STEPS):
        with record_function("step", f"number={step}"):
            with record_function("load"):
                batch = load_batch()
                time.sleep(0.3 if step == SLOW_STEP else 0)
            losses.append(train_on(batch, model, optimizer))
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f} in {STEPS} steps.")


if __name__ == "__main__":
    main()
