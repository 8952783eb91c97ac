"""Finds what a job that makes no progress is waiting for."""
