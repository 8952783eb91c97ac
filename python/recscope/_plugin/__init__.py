"""Finds or builds the librecscope.so that fits the installed torch. None of this imports torch."""
