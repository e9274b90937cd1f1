"""Explicit schemas of the stored formats, and their migrations."""
