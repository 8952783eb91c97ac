"""Rows and findings as text, JSON and a page. It needs no torch, and decides nothing."""
