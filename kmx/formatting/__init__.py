"""Formatting of counts, lists and user-supplied text for messages and documents."""
