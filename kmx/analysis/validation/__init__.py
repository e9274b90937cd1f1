"""Cluster validation: structure, stability under resampling, and the comparison of values of k."""
