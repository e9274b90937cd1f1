"""Executing runs: the scheduler, the run store and its cache keys, worker processes, and backends."""
