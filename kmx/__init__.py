"""Clustering experiments: an estimator for each algorithm, their metrics, and `run` for whole studies."""

import lazy_loader

__version__ = "0.3.0"

# `__init__.pyi` lists the public names (SPEC 1). Each is imported on first use, so that the command line starts
# without the numerical libraries.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
