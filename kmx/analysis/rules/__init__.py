"""Rules: a small decision tree that approximates the clusters, as sentences and as SQL."""
