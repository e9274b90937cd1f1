"""Significance tests, and their tables."""
