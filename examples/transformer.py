"""A small language model and its training step, for the demo and the benchmarks."""

import torch
from torch import nn

from recscope import record_function

VOCABULARY = 256


class Transformer(nn.Module):
    def __init__(self, width: int = 128, depth: int = 4) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
            for _ in range(depth)
        )
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1), tokens.device)
        hidden = self.embed(tokens)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def load_batch(size: int = 8, length: int = 64) -> tuple[torch.Tensor, torch.Tensor]:
    """Return runs of consecutive tokens, and the token that follows each."""
    tokens = (torch.randint(VOCABULARY, (size, 1)) + torch.arange(length + 1)) % VOCABULARY
    return tokens[:, :-1], tokens[:, 1:]


def train_on(
    batch: tuple[torch.Tensor, torch.Tensor], model: nn.Module, optimizer: torch.optim.Optimizer
) -> float:
    tokens, following = batch
    with record_function("forward"):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), following.flatten())
    with record_function("backward"):
        torch.autograd.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


@record_function("step")
def train_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> float:
    with record_function("load"):
        batch = load_batch()
    return train_on(batch, model, optimizer)
