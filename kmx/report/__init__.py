"""Tables, claims, statistics, figures and the HTML report, all derived from stored outcomes."""
