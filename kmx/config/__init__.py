"""Parsing and validation of study configs. No module here loads data or imports user code."""
