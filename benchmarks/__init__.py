"""Time and memory of kmx as ratios to peers. Run `python -m benchmarks --help`."""
