"""Begins a recording in a process that was started without one. It imports no torch."""
