"""Draws conclusions from a recording. It needs no torch, and prints nothing.

`facts.py` gathers what is known of a process, the rules in `rules/` make claims to its time,
`claims.py` resolves those, and `diagnosis.py` runs the three in turn. The other packages hold what
rules and views share, by subject.
"""
