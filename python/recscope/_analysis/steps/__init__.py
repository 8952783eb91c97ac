"""Divides a process's time into stages, and compares its steps with each other."""
