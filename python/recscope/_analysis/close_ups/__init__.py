"""Turns close-ups into the layers, operators and FLOPs of a mean step."""
