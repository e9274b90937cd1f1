"""Assignment of rows to their nearest centers, with bounds that skip most distance computations."""
