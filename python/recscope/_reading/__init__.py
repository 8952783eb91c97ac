"""The contents of a recording, as typed rows. This package needs no torch.

The rows that the extension `_reader` returns are declared here and nowhere else. The extension
finds each class by its module and name, and fills it by the names of its fields
(python/reader/rows.h).
"""
