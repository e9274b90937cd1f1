"""The text, tables, figure and HTML page of one analysis. `kmx.analysis` is imported for annotations only."""
