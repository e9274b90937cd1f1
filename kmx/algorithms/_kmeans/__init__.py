"""Initialization, Lloyd's algorithm and simulated annealing, shared by the k-means algorithms."""
