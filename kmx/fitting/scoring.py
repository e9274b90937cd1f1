"""Score one fit with built-in metrics, custom metrics and the values that the fit reports."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from inspect import Parameter
from numbers import Real
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.fitting.loading import load_metric, map_metric_arguments
from kmx.fitting.parameters import get_signature
from kmx.fitting.seeds import seed_generators
from kmx.fitting.user_files import activate_imports
from kmx.records import OUTLIER, CallableReference, Dataset, Metric, Outcome


def score_fit(dataset: Dataset, fit: Outcome, metrics: Sequence[Metric]) -> dict[str, float | str]:
    """Return the value of each of `metrics`, or why it is undefined. Exceptions of custom metrics propagate."""
    from kmx.metrics.scoring import compute_scores

    assert fit.labels is not None
    scores = compute_scores(dataset, fit.labels, metrics)
    for metric in metrics:
        if metric.function is None:
            scores[metric.name] = get_reported_score(metric.name, fit)
        elif isinstance(metric.function, CallableReference):
            scores[metric.name] = _compute_custom_score(metric.function, metric.params, dataset, fit)
    return {metric.name: scores[metric.name] for metric in metrics}


def get_reported_score(name: str, outcome: Outcome) -> float | str:
    """Return the value `name` that `outcome` reports, such as `iterations`, or why it is undefined."""
    fields = {"iterations": outcome.iterations, "seconds": outcome.seconds}
    value = fields[name] if name in fields else outcome.diagnostics.facts.get(name)
    return "The algorithm does not report this." if value is None else _require_finite(value)


def _compute_custom_score(
    code: CallableReference, params: Mapping[str, Any], dataset: Dataset, fit: Outcome
) -> float | str:
    """Call the custom metric `code` on copies of `dataset.X` and of the unmodified labels and centers of `fit`."""
    from kmx.metrics import UndefinedMetricError

    function = load_metric(code, params)
    roles = map_metric_arguments(function, params)
    inputs: dict[str, np.ndarray] = {"labels": np.array(fit.labels, dtype=np.int64)}
    if "X" in roles.values():
        if dataset.pairwise:
            return "A similarity matrix has no coordinates."
        inputs["X"] = dataset.X.copy()
    if "truth" in roles.values():
        if dataset.y is None or not dataset.class_sizes:
            return "The data set has no true labels."
        classified = dataset.y != OUTLIER
        inputs = {role: array[classified] for role, array in (inputs | {"truth": dataset.y}).items()}
    if centers_name := next((name for name, role in roles.items() if role == "centers"), None):
        if fit.centers is not None:
            inputs["centers"] = fit.centers.copy()
        elif get_signature(function).parameters[centers_name].default is Parameter.empty:
            return "The algorithm reports no centers in the data set's feature space."
        else:
            del roles[centers_name]
    try:
        with activate_imports(code) as modules:
            seed_generators(0, modules.values())
            value = function(**{name: inputs[role] for name, role in roles.items()}, **deepcopy(dict(params)))
    except UndefinedMetricError as reason:
        return str(reason)
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, Real):
        raise KmxError(f"The metric returned a {type(value).__name__}.", "Return one number.")
    return _require_finite(float(value))


def _require_finite(value: float) -> float | str:
    return float(value) if math.isfinite(value) else f"The value is {value}."
