"""Finds where a DataLoader's time goes, and which settings would help."""
