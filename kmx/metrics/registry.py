"""Registration of the built-in metrics, and their lookup by config name.

A metric is a function decorated with `register_metric`. Its positional parameters are the arrays that it needs
(`X`, `truth`, `labels`), and its keyword-only parameters are the options that a config can set.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from kmx.algorithms import collect_diagnostic_metrics
from kmx.errors import KmxError, suggest_name
from kmx.metrics._labeling import Labeling
from kmx.metrics._validation import to_finite_float
from kmx.records import Metric, MetricDirection, NoisePolicy

_INLIERS_SUFFIX = "_inliers"
# Names from papers and scikit-learn that fuzzy matching cannot map to kmx's.
_SYNONYMS = {
    "acc": "accuracy",
    "f1": "f_measure",
    "ri": "rand",
    "dbi": "davies_bouldin",
    "ch": "calinski_harabasz",
    "inertia": "sse",
    "time": "seconds",
    "runtime": "seconds",
    "pair_sets_index": "psi",
    "normalized_clustering_accuracy": "nca",
    "fowlkes_mallows": "fmi",
    "adjusted_rand_score": "ari",
    "normalized_mutual_info_score": "nmi",
    "adjusted_mutual_info_score": "ami",
}


@dataclass(frozen=True)
class Definition:
    """A built-in metric's function and what its signature declares."""

    function: Callable[..., float]
    array_names: list[str]
    option_hints: dict[str, Any]
    is_default: bool
    """Whether `kmx cluster` computes it without being asked."""


METRICS: dict[str, Metric] = {}
DEFINITIONS: dict[str, Definition] = {}


@dataclass(frozen=True)
class Scorer:
    """The `Metric.function` of a built-in metric. It stores only the name, so that its repr is a stable cache key."""

    name: str

    def __call__(self, labeling: Labeling, **params: Any) -> float:
        definition = DEFINITIONS[self.name]
        # The labeling contains every array, with the noise policy already applied.
        return definition.function(**dict.fromkeys(definition.array_names, labeling), **params)


def register_metric[**P](
    better: MetricDirection, description: str, noun: str = "", *, is_default: bool = True, **fields: Any
) -> Callable[[Callable[P, float]], Callable[P, float]]:
    """Return a decorator that registers a function as a `Metric` with these `fields`, and validates its options."""

    def register_function(function: Callable[P, float]) -> Callable[P, float]:
        name, parameters = function.__name__, inspect.signature(function).parameters.values()
        arrays = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        hints = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "X"}

        @wraps(function)
        def compute_metric(*args: P.args, **kwargs: P.kwargs) -> float:
            for key, value in kwargs.items():
                if key in hints:
                    _validate_option(key, value, hints[key])
            return to_finite_float(function(*args, **kwargs))

        # In a study, metrics of X assign outliers to the nearest cluster, so that all algorithms cover the same rows.
        noise: NoisePolicy | None = ("nearest" if "X" in arrays else "group") if "noise" in hints else None
        METRICS[name] = Metric(
            name, better, description, "truth" in arrays, function=Scorer(name), noise=noise, noun=noun, **fields
        )
        DEFINITIONS[name] = Definition(compute_metric, arrays, hints, is_default)
        return compute_metric

    return register_function


def find_metric(name: str, params: Mapping[str, Any] | None = None, noise: NoisePolicy = "group") -> Metric:
    """Return the metric called `name`, with validated `params`.

    `noise` is the study's policy, which external metrics follow. A `noise` entry in `params`, or a name that
    ends in `_inliers`, sets the policy for this metric alone.
    """
    params = dict(params or {})
    metric = METRICS.get(name) or _find_derived_metric(name)
    _validate_option("noise", noise, NoisePolicy)
    if metric.noise == "group":
        metric = replace(metric, noise=noise)
    option_hints = DEFINITIONS[builtin].option_hints if (builtin := get_builtin_name(metric)) else {}
    hints = {key: hint for key, hint in option_hints.items() if key != "noise" or name in METRICS}
    for key, value in params.items():
        if key not in hints:
            raise KmxError(f"{name} has no parameter '{key}'.", suggest_name(key, hints) or "It takes none.")
        _validate_option(key, value, hints[key])
    return replace(metric, noise=params.pop("noise", metric.noise), params=params) if params else metric


def get_builtin_name(metric: Metric) -> str:
    """Return the name of the built-in function behind `metric`, whatever a config calls it; empty if there is none."""
    return metric.function.name if isinstance(metric.function, Scorer) else ""


def collect_all_metrics() -> dict[str, Metric]:
    """Return the built-in and the diagnostic metrics by name. This imports every algorithm."""
    return METRICS | collect_diagnostic_metrics()


def _find_derived_metric(name: str) -> Metric:
    """Return the `_inliers` variant or the diagnostic metric called `name`."""
    variants = {f"{metric.name}{_INLIERS_SUFFIX}": metric for metric in METRICS.values() if metric.noise}
    if name not in variants:
        known = collect_all_metrics()
        if name in known:
            return known[name]
        choices = [*known, *variants] if "inlier" in str(name) else known
        raise KmxError(f"There is no metric '{name}'.", suggest_name(name, choices, _SYNONYMS))
    metric = variants[name]
    description = f"{metric.description}, without the algorithm's outliers"
    noun = f"{metric.noun} without outliers"
    return replace(metric, name=name, description=description, noun=noun, noise="exclude")


def _validate_option(name: str, value: Any, hint: Any) -> None:
    """Raise KmxError unless `value` is a member of the Literal `hint`, or a positive number of its type."""
    allowed = get_args(hint)
    if get_origin(hint) is Literal:
        if value not in allowed:
            problem = f"{name} must be {' or '.join(map(repr, allowed))}; got {value!r}."
            raise KmxError(problem, suggest_name(value, allowed))
    elif value is not None or type(None) not in allowed:
        is_integer = int in (hint, *allowed)
        is_number = isinstance(value, Integral if is_integer else Real) and not isinstance(value, bool)
        if not (is_number and 0 < value < math.inf):
            raise KmxError(f"{name} must be {'an integer' if is_integer else 'a number'} > 0; got {value!r}.")
