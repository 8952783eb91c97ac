"""Products run in a precision that the processor emulates, or in a higher one than they need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, place_of, timed_step
from recscope._analysis.close_ups.mean_step import Call, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.close_ups import Precision
from recscope._reading.steps import Accelerators

_HALVES = {"bfloat16": Precision.BFLOAT16, "float16": Precision.FLOAT16}
# What one core reaches in float32, with no special units.
_FLOPS_IN_A_NS = 50
# In a smaller product, converting the inputs takes what the lower precision saves.
_LEAST_FLOPS_TO_GAIN = 50_000_000
# The CUDA capabilities that brought tensor cores, and then TF32 and bfloat16.
_VOLTA, _AMPERE = 70, 80


class _Change(NamedTuple):
    """A change of precision to advise, with the time that each call would gain."""

    sentence: str
    advice: str
    gains: Sequence[tuple[Call, float]]
    is_emulated: bool = False


def _halved(calls: Sequence[Call], least_flops: float = 0) -> list[tuple[Call, float]]:
    return [(x, x.work_ns / 2) for x in calls if (x.flops or 0) >= least_flops * x.calls]


def _on_host(dtype: str, calls: Sequence[Call], native: Precision) -> _Change | None:
    if Precision.KNOWN in native and _HALVES.get(dtype, Precision.KNOWN) not in native:
        return _Change(
            "This processor has no instructions for products in {dtype}, and emulating them",
            "Compute in float32 on this machine: leave out autocast, half() or bfloat16().",
            [(x, max(x.ns - (x.flops or 0) / _FLOPS_IN_A_NS, 0)) for x in calls],
            is_emulated=True,
        )
    if dtype == "float32" and Precision.BFLOAT16 in native:
        return _Change(
            "This processor multiplies faster in bfloat16, and staying in {dtype}",
            'Try torch.autocast("cpu", torch.bfloat16), and check the result.',
            _halved(calls, _LEAST_FLOPS_TO_GAIN),
        )
    return None


def _on_device(dtype: str, calls: Sequence[Call], gpu: Accelerators) -> _Change | None:
    in_half = 'torch.autocast("cuda", torch.float16) with a GradScaler'
    if dtype == "bfloat16" and _VOLTA <= gpu.capability < _AMPERE:
        sentence = "This GPU's tensor cores have no {dtype}, and emulating it"
        return _Change(sentence, f"Use {in_half}.", _halved(calls), is_emulated=True)
    if dtype != "float32" or gpu.capability < _VOLTA:
        return None
    sentence = "Products in {dtype} do not use the GPU's tensor cores, which"
    if gpu.capability < _AMPERE:
        advice = f"Try {in_half}, and check the result."
        return _Change(sentence, advice, _halved(calls, _LEAST_FLOPS_TO_GAIN))
    # cuDNN has a switch of its own for TF32, which is on by default.
    matrices = [x for x in calls if x.name.endswith("mm") and not gpu.uses_tf32]
    return _Change(
        sentence,
        'Try torch.set_float32_matmul_precision("high"), or torch.autocast("cuda", '
        "torch.bfloat16), and check the result.",
        _halved(matrices, _LEAST_FLOPS_TO_GAIN),
    )


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    by_dtype = defaultdict(list)
    for call in step.calls:
        if call.flops and call.tensors:
            by_dtype[call.tensors[0].dtype].append(call)
    for dtype, calls in by_dtype.items():
        change: _Change | None = _Change(
            "Products in {dtype} take at least twice as long as in float32, which",
            "Use float32 if the result allows. Arrays from NumPy are float64 by default.",
            _halved(calls),
        )
        if dtype != "float64" and step.is_on_device:
            change = _on_device(dtype, calls, facts.accelerators)
        elif dtype != "float64":
            change = _on_host(dtype, calls, Precision(step.close_ups[0].precisions & 7))
        if change:
            yield Claim(
                "emulated_precision" if change.is_emulated else "precision",
                change.sentence + " costs about {cost}{mostly}.",
                change.advice,
                in_usual_steps(facts, by_phase(change.gains)),
                where=place_of(calls),
                least_ns=least_ns(facts, 0.25),
                evidence={"dtype": dtype},
                is_opportunity=not change.is_emulated,
                device_state=DeviceState.BUSY,
            )


RULE = Rule(for_each_process(find), findings=["emulated_precision"], opportunities=["precision"])
