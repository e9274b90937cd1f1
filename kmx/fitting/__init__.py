"""Fit a Method on a Dataset with a seed, and score the result. Shared by the commands, workers and Python API."""

from kmx.fitting.fit import Fit, fit_method
from kmx.fitting.loading import (
    format_exception,
    load_clusterer,
    load_function,
    load_metric,
    load_step,
    metric_requires_labels_true,
)
from kmx.fitting.method import CLASSES, Method, MissingClusterCountError
from kmx.fitting.references import is_builtin, list_source_files, resolve_reference, resolve_step, wrap_labels
from kmx.fitting.scoring import score_fit
from kmx.fitting.sklearn_aliases import SKLEARN_ALIASES

__all__ = [
    "CLASSES",
    "SKLEARN_ALIASES",
    "Fit",
    "Method",
    "MissingClusterCountError",
    "fit_method",
    "format_exception",
    "is_builtin",
    "list_source_files",
    "load_clusterer",
    "load_function",
    "load_metric",
    "load_step",
    "metric_requires_labels_true",
    "resolve_reference",
    "resolve_step",
    "score_fit",
    "wrap_labels",
]
