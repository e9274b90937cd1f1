"""The clustering algorithms. They do not import scikit-learn, so that commands and workers start quickly.

Each public module defines one dataclass, assigned to `ALGORITHM`, whose fields are the parameters. The module
name is the algorithm's name in configs. `kmx.estimators` adds the scikit-learn interface.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from kmx.records import Diagnostics, Floats, Ints, Metric


class Departure(NamedTuple):
    """A difference between an algorithm and the paper that names it."""

    description: str
    """A clause that follows "it", such as `centers the columns`."""
    applies: Callable[[Any], bool]
    """Whether the difference exists for the parameters that `resolve_params` returns."""


@dataclass(frozen=True)
class AlgorithmTags:
    """The requirements and capabilities of an algorithm, like scikit-learn's estimator tags."""

    requires_n_clusters: bool = False
    """Whether `n_clusters` is required. A study then defaults it to the number of classes."""
    pairwise_params: Mapping[str, Any] = field(default_factory=dict)
    """The parameter values that select similarity-matrix input; empty if only feature input is supported."""
    state_contains_rows: bool = False
    """Whether the fitted state contains training rows. If that depends on the fit, set `holds_rows_`."""
    supports_float32: bool = False
    """Whether `fit_validated` and `predict_validated` accept float32 input without conversion."""
    diagnostic_metrics: tuple[Metric, ...] = ()
    """The entries of `Diagnostics.facts` that a study can request as metrics."""
    paper_params: Mapping[str, Any] = field(default_factory=dict)
    """The parameter values that select the named method. Table headings show any other value."""
    paper: str = ""
    """The citation to which `departures` and `published_params` refer."""
    departures: tuple[Departure, ...] = ()
    """The ways in which the defaults or other parameter values differ from `paper`. Table notes list them."""
    published_params: Mapping[str, Any] = field(default_factory=dict)
    """The values that replace the defaults if the parameter `published` is True."""


class Algorithm(Protocol):
    """The interface of an algorithm. Callers validate the parameters and `X` first.

    A fit may also set `n_iter_`, `converged_` and `cluster_centers_`. `random_state` receives the run's seed.
    A deterministic algorithm returns False from `uses_seed(n_rows)`, so that a study fits it once for all seeds.
    """

    tags: AlgorithmTags
    labels_: Ints

    def fit_validated(self, X: Any) -> None:
        """Cluster the finite, C-contiguous float64 array `X` without modifying it, and set the fitted attributes."""

    def predict_validated(self, X: Floats) -> Ints:
        """Return the cluster label of each row of `X`."""

    def get_diagnostics(self) -> Diagnostics:
        """Return the diagnostics of the last fit."""


def resolve_params(algorithm: Any) -> SimpleNamespace:
    """Return the parameters of `algorithm`, with `published_params` in place of the defaults if `published` is set."""
    replacements = algorithm.tags.published_params if getattr(algorithm, "published", False) else {}
    params = {}
    for parameter in fields(algorithm):
        value = getattr(algorithm, parameter.name)
        is_default = isinstance(value, type(parameter.default)) and value == parameter.default
        params[parameter.name] = replacements.get(parameter.name, value) if is_default else value
    return SimpleNamespace(**params)


@cache
def list_algorithm_names() -> tuple[str, ...]:
    """Return the config name of every algorithm, without importing any."""
    modules = pkgutil.iter_modules(__path__)
    return tuple(module.name.replace("_", "-") for module in modules if not module.name.startswith("_"))


def load_algorithm_class(name: str) -> Any:
    """Import and return the algorithm class whose config name is `name`."""
    return import_module(f"{__name__}.{name.replace('-', '_')}").ALGORITHM


def collect_diagnostic_metrics() -> dict[str, Metric]:
    """Import every algorithm and return their diagnostic metrics by name."""
    algorithms = map(load_algorithm_class, list_algorithm_names())
    return {metric.name: metric for algorithm in algorithms for metric in algorithm.tags.diagnostic_metrics}
