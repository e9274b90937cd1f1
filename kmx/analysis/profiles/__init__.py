"""Cluster profiles: per-cluster statistics of each column, and the traits that distinguish a cluster."""
