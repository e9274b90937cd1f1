"""Agglomerative clustering: the merge tree for each linkage, and its cut."""
