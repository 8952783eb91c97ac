"""A recording's facts, with names and types. It needs no torch.

The rows that the extension `_reader` returns are declared here and nowhere else. It finds each
class by its module and name, and fills it by the names of its fields (python/reader/rows.h).
"""
