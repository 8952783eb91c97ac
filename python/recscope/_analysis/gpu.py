"""The idle time, the memory and the peak FLOP/s of the GPUs that a process computes on."""

import re
from collections import Counter

from recscope._analysis.close_ups.tables import throughput_of
from recscope._analysis.facts import Facts
from recscope._analysis.steps.totals import groups_of, idle_in, time_in, total_of

# The makers' figures in TFLOP/s for dense products: in float32, in TF32, and in 16 bits. The first
# pattern that is in a device's name counts.
_PEAKS = {
    r"\bB200": (75, 1100, 2250),
    r"\bH[12]00 NVL": (60, 418, 835),
    r"\bH100 PCIe": (51, 378, 756),
    r"\bG?H[12]00\b": (67, 495, 989),
    r"\bA100\b": (19.5, 156, 312),
    r"\bA10\b": (31.2, 62.5, 125),
    r"\bA40\b": (37.4, 74.8, 150),
    r"\bL40S\b": (91.6, 183, 362),
    r"\bL4\b": (30.3, 60, 121),
    r"\bV100-SXM": (15.7, 15.7, 125),
    r"\bV100-PCIE": (14, 14, 112),
    r"\bT4\b": (8.1, 8.1, 65),
    r"RTX 4090$": (82.6, 82.6, 165),
    r"RTX 3090$": (35.6, 35.6, 71),
}
# How many times larger a batch the advice suggests on a GPU.
LARGER_BATCH_FACTOR = 4


def name_of(facts: Facts) -> str:
    return "GPUs" if facts.accelerators.number > 1 else "GPU"


def describe_idling(facts: Facts) -> str:
    if (idle := idle_share(facts)) is None:
        return ""
    number = facts.accelerators.number
    who = f"All {number} GPUs idled at once" if number > 1 else "The GPU idled"
    return f"{who} for {idle:.0%} of the steps"


def idle_share(facts: Facts) -> float | None:
    """Return the share of the steps after the warm-up in which no device had work."""
    groups = [group for group in groups_of(facts.shown_windows) if group.idle_phases]
    return idle_in(groups) / max(time_in(groups), 1) if groups else None


def idle_shares(facts: Facts) -> dict[str, float]:
    """Return the idle share of each device by its name, if there are several."""
    least = idle_share(facts) or 0
    rows = facts.steps.notes.device_use.devices
    return {name: max(1 - busy_ns / ns, least) for name, ns, busy_ns in sorted(rows) if ns}


def used_bytes(facts: Facts) -> int:
    """Return the most memory that one device has been seen to hold, for any process."""
    seen = (window.series["device_memory_bytes"] for window in facts.steps.windows)
    return max([facts.accelerators.reserved_bytes, *seen])


def share_of_peak(facts: Facts) -> float | None:
    """Return the job's FLOP/s over the devices' peak, in the precision that it mostly uses."""
    gpu, rate = facts.accelerators, throughput_of(facts).get("flops_per_s")
    peaks = next((row for model, row in _PEAKS.items() if re.search(model, gpu.model)), None)
    if not rate or not peaks or "MIG" in gpu.model:
        return None
    float32, tf32, half = peaks
    flops: Counter[float] = Counter()
    for call in facts.mean_step.calls:
        if call.flops and call.tensors and not call.is_cpu_only:
            # cuDNN uses TF32 by default, and matrix products do not.
            has_tf32 = gpu.uses_tf32 or not call.name.endswith("mm")
            by_dtype = {"float32": tf32 if has_tf32 else float32, "float16": half, "bfloat16": half}
            flops[by_dtype.get(call.tensors[0].dtype, 0)] += round(call.flops)
    peak = flops.most_common(1)[0][0] if flops else 0
    return rate / (peak * 1e12 * gpu.number) if peak else None


def batch_size(facts: Facts) -> int:
    """Return the mean number of samples in a call of the model."""
    return round(facts.samples_in(facts.groups) / max(total_of(facts.groups, "calls"), 1))


def has_room_for_a_larger_batch(facts: Facts) -> bool:
    """Whether the suggested batch would fit, even if all memory grew with it."""
    return (
        batch_size(facts) > 0
        and 0 < LARGER_BATCH_FACTOR * used_bytes(facts) < facts.accelerators.memory_bytes
    )
