"""Whole studies: planning, running, writing the output directory, and checking it."""
