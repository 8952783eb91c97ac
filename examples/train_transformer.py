"""Trains a labelled transformer under torch.profiler and prints where the time went."""

from collections import defaultdict
from typing import Any

import torch
from transformer import Transformer, train_step

import recscope

STEPS = 20
SHOWN_DEPTH = 3


def path_of(event: Any) -> tuple[str, ...]:
    above = () if event.cpu_parent is None else path_of(event.cpu_parent)
    return (*above, event.name) if event.is_user_annotation else above


def main() -> None:
    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    recscope.label_modules(model)

    first_loss = train_step(model, optimizer)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        losses = [train_step(model, optimizer) for _ in range(STEPS)]
    print(f"The loss fell from {first_loss:.2f} to {losses[-1]:.2f} in {STEPS} steps.\n")

    microseconds: dict[tuple[str, ...], float] = defaultdict(float)
    for event in profile.events() or []:
        if event.is_user_annotation and len(path := path_of(event)) <= SHOWN_DEPTH:
            microseconds[path] += event.cpu_time_total
    print(f"{'scope':<40}{'ms a step':>10}{'share':>8}")
    for path, total in microseconds.items():
        name = "  " * (len(path) - 1) + path[-1]
        print(f"{name:<40}{total / STEPS / 1000:>10.2f}{total / microseconds['step',]:>8.0%}")


if __name__ == "__main__":
    main()
