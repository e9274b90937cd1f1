"""A study's tables, and their formats."""
