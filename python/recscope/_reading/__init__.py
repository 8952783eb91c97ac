"""A recording's facts, with names and types. It needs no torch."""
