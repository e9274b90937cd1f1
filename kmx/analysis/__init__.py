"""The implementation of `kmx cluster` and `kmx assign`."""
