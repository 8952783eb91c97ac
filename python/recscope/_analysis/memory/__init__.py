"""Finds which lines hold a process's memory, and whether it keeps growing."""
