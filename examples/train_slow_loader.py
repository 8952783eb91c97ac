"""Trains a small transformer, with no labels and one ordinary mistake for recscope to find."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformer import Transformer

STEPS, BATCH_SIZE, LENGTH = 80, 8, 64
TEXT = "The quick brown fox jumps over the lazy dog. " * 1500


class Passages(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __len__(self) -> int:
        return STEPS * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = torch.tensor(list(TEXT.encode()))  # It encodes the whole text for each passage.
        passage = tokens[index * LENGTH : (index + 1) * LENGTH + 1]
        return passage[:-1], passage[1:]


def main() -> None:
    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for tokens, following in DataLoader(Passages(), BATCH_SIZE, shuffle=True):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), following.flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f} in {STEPS} steps.")


if __name__ == "__main__":
    main()
