"""What the facts of a recording mean. It needs no torch, and prints nothing."""
