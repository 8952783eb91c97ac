"""Compares two runs, for `recscope diff`."""
