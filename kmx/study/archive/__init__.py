"""Packing a study into a ZIP file from which a reader can rerun and check it."""
