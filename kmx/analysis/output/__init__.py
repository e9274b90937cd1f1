"""The files and JSON that an analysis or an assignment is written to."""
