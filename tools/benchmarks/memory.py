"""The bytes that memory=True charges to each layer, and what it adds to a training step.

The peer is torch.profiler's list of allocations, from a run in which recscope is not recording.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from harness import Row, Sampler, interleave, statement
from torch._C._profiler import _EventType
from transformer import Transformer, load_batch, train_step

import recscope
from recscope import record_function

_WITHIN = 1.01
# The engine opens this around a node and the sums of gradients that follow it.
_NODE = "autograd::engine::evaluate_function: "
Layers = frozenset[str]


def _recorded_bytes(run: Callable[[], None], layers: Layers) -> Counter[str]:
    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory, memory=True):
            run()
        allocated: Counter[str] = Counter()
        for row in recscope.load(directory).stats():
            if row.path[-1] in layers:
                allocated[row.path[-1]] += row.allocated_bytes or 0
    return allocated


def _profiled_bytes(run: Callable[[], None], layers: Layers) -> Counter[str]:
    with torch.profiler.profile(profile_memory=True) as profiler:
        run()
    allocated: Counter[str] = Counter()
    # An operator notes the number that the next node will get, whether or not it makes one. So
    # the last operator to note a number is the one that made that node.
    makers: dict[int, Layers] = {}

    def visit(events: Iterable[Any], outer: Layers, in_backward: bool) -> None:
        for event in sorted(events, key=lambda event: event.start_time_ns):
            if event.tag == _EventType.Allocation:
                # A free is an allocation of a negative size.
                allocated.update(dict.fromkeys(outer, max(event.extra_fields.alloc_size, 0)))
            elif event.tag == _EventType.TorchOp:
                number = event.extra_fields.sequence_number
                if event.name.startswith(_NODE):
                    # AccumulateGrad has no number, so what it allocates belongs to no layer.
                    visit(event.children, makers[number] if number >= 0 else Layers(), True)
                else:
                    inner = outer | (layers & {event.name})
                    if not in_backward:
                        makers[number] = inner
                    visit(event.children, inner, in_backward)

    results: Any = profiler.profiler
    visit(results.kineto_results.experimental_event_tree(), Layers(), False)
    return allocated


def _layers(what: str, model: torch.nn.Module, step: Callable[[], object]) -> Row:
    """Return the row of the layer whose two counts are furthest apart."""

    def run() -> None:
        step()
        model.zero_grad()

    layers = Layers(name for name, _ in model.named_modules() if name)
    with recscope.label_modules(model):
        run()
        ours, theirs = _recorded_bytes(run, layers), _profiled_bytes(run, layers)
    gaps = {
        layer: abs(ours[layer] - theirs[layer]) / max(theirs[layer], 1)
        for layer in sorted(ours + theirs, key=lambda layer: -theirs[layer])
    }
    worst = max(gaps, key=gaps.__getitem__)
    print(
        f"{what}: of {len(gaps)} layers that allocate, {sum(not gap for gap in gaps.values())} "
        f"are equal to the byte. The largest difference is {gaps[worst]:.3%}, or "
        f"{abs(ours[worst] - theirs[worst]):,} bytes"
    )
    return Row(f"{what}, bytes of {worst}", [ours[worst]], [theirs[worst]], _WITHIN, near=True)


def _bytes() -> Iterator[Row]:
    from transformers import AutoModelForCausalLM  # type: ignore[import-not-found, unused-ignore]

    gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    gpt.loss_type = "ForCausalLM"  # Or it logs a warning.
    tokens = load_batch(size=2)[0].contiguous()

    def forward() -> Any:
        return gpt(tokens, labels=tokens, use_cache=False).loss

    yield _layers("distilgpt2, forward", gpt, forward)
    yield _layers("distilgpt2, forward and backward", gpt, lambda: forward().backward())


def _cost() -> Row:
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters())
    step = statement("step(*args)", 1, step=train_step, args=(model, optimizer))
    fill_rings = statement('with label("layer"): pass', 300_000, label=record_function)

    def recorded(memory: bool) -> Sampler:
        def sample() -> float:
            with tempfile.TemporaryDirectory() as directory:
                with recscope.record(directory, memory=memory):
                    # Touching each page of the rings first is paid once in a job's life.
                    fill_rings()
                    step()
                    step()
                    return step()

        return sample

    with recscope.label_modules(model):
        times = interleave({"with": recorded(True), "without": recorded(False)}, rounds=301)
    what = "Training step, recorded with memory=True against without"
    return Row(what, times["with"], times["without"], 1.05)


def rows() -> Iterator[Row]:
    yield from _bytes()
    yield _cost()
