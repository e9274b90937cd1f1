"""Named data sets: the bundled catalog, downloads and generators."""
