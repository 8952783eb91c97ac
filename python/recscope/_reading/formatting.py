"""Formats durations, names and numbers as text that is safe to print to a terminal."""

import itertools
import math
from collections.abc import Iterable

_UNITS = [(3600 * 10**9, "h"), (10**9, "s"), (10**6, "ms"), (10**3, "us")]

_MOST_SPANS = 8


def format_duration(ns: float | None) -> str:
    if ns is None:
        return "-"
    for size, unit in _UNITS:
        if ns >= size:
            return f"{ns / size:.{2 if ns < 10 * size else 1}f} {unit}"
    return f"{ns:.0f} ns"


def format_span(ns: float) -> str:
    """Format a duration without decimals, for a forecast in which they would mean nothing."""
    for seconds, unit in ((86400, "days"), (3600, "hours"), (60, "min")):
        if ns >= 2e9 * seconds:
            return f"{ns / 1e9 / seconds:,.0f} {unit}"
    return f"{max(ns / 1e9, 1):.0f} s"


def escape(name: str) -> str:
    """Escape the characters that are not printable, since a terminal could act on them."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def elide(text: str, longest: int) -> str:
    """Cut from the middle of a text that has more than `longest` characters."""
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}...{text[3 - longest // 2 :]}"


def abbreviate(name: str, parent: str) -> str:
    """Leave out the name of the parent, so that `layers.0.attn` under `layers.0` is `.attn`.

    The dot tells it from a sibling that is named `attn`, and quotes mark one named `.attn`.
    """
    if parent and name.startswith(f"{parent}."):
        return name.removeprefix(parent)
    return f'"{name}"' if parent and name.startswith(".") else name


def format_path(path: Iterable[str]) -> str:
    pairs = itertools.pairwise(["", *path])
    return " > ".join(escape(abbreviate(name, parent)) for parent, name in pairs)


def count_of(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def format_bytes(size: float) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << shift:
            return f"{size / (1 << shift):,.1f} {unit}"
    return f"{size:.0f} B"


def format_flops(flops: float) -> str:
    power = min(int(math.log10(max(flops, 1))) // 3, 6)
    return f"{flops / 1000**power:,.1f} {['', 'k', 'M', 'G', 'T', 'P', 'E'][power]}FLOP"


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 3", or "ranks 0-2, 4"."""
    numbers = sorted(set(ranks))
    spans = []
    for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(spans) > _MOST_SPANS:
        return f"{len(numbers):,} ranks ({', '.join(spans[:_MOST_SPANS])}, ...)"
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_tensors(dtypes: Iterable[str], shapes: Iterable[Iterable[int]]) -> str:
    sizes = " ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)
    return f"{'/'.join(dict.fromkeys(dtypes))} {sizes}".strip()
