"""The passes over all pairs of rows that density peaks clustering needs, in memory linear in the rows."""
