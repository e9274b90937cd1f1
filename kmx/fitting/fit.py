"""The single code path that fits a Method, for built-in and third-party clusterers."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import ismethod
from numbers import Integral
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmx.errors import KmxError
from kmx.fitting.curves import extract_curves
from kmx.fitting.loading import load_clusterer
from kmx.fitting.method import Method
from kmx.fitting.parameters import get_nonstandard_seed_names, get_seed_names
from kmx.fitting.references import PrecomputedLabels
from kmx.fitting.seeds import call_with_seeded_instance
from kmx.fitting.sklearn_aliases import SKLEARN_ALIASES, compute_stable_origin, restore_origin
from kmx.fitting.steps import apply_transformer
from kmx.records import OUTLIER, Dataset, Diagnostics, Floats, Outcome

Clock = Callable[[], float]

_MIN_FLOAT32_FEATURES = 96
_CENTER_ATTRIBUTES = ("cluster_centers_", "means_", "centers_", "centers")
_NON_CONVERGENCE_WARNING = re.compile(r"(not|n't|failed to) converge", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Fit:
    """A finished fit."""

    outcome: Outcome
    """The part that is stored."""
    model: Any
    """The fitted instance."""
    warnings: tuple[str, ...] = ()


def fit_method(method: Method, dataset: Dataset, seed: int, clock: Clock = perf_counter) -> Fit:
    """Fit `method` on `dataset` with `seed`. Exceptions of the steps and the clusterer propagate."""
    if isinstance(method.code, PrecomputedLabels):
        labels = _validate_labels(np.frombuffer(method.code.source or b"", "<i8"), dataset.n_rows)
        return Fit(Outcome("ok", labels=_downcast_labels(labels)), None)
    method = method.bind_to_dataset(dataset)
    with warnings.catch_warnings(record=True, action="default") as caught:
        if method.code.use in SKLEARN_ALIASES:
            # scikit-learn's deprecation warnings concern kmx's developers, not its users.
            warnings.simplefilter("ignore", FutureWarning)
        start = clock()
        for step in method.steps:
            dataset = apply_transformer(step, dataset, seed)
        transform_seconds = clock() - start
        model, labels, seconds = (_fit_builtin if method.is_builtin else _fit_external)(method, dataset, seed, clock)
    warning_messages = tuple(f"{warning.category.__name__}: {warning.message}" for warning in caught or ())
    iterations = getattr(model, "n_iter_", None)
    outcome = Outcome(
        "ok",
        labels=_downcast_labels(labels),
        # After a transformer, the centers are not in the data set's feature space.
        centers=None if method.steps else _extract_centers(model, dataset),
        iterations=int(iterations) if isinstance(iterations, Integral) else None,
        converged=_infer_convergence(model, warning_messages),
        seconds=transform_seconds + seconds,
        diagnostics=model.get_diagnostics() if method.is_builtin else Diagnostics(curves=extract_curves(model)),
    )
    return Fit(outcome, model, warning_messages)


def _infer_convergence(model: Any, warning_messages: Iterable[str]) -> bool | None:
    """Return `model.converged_`; else False if `warning_messages` report non-convergence; else n_iter_ < max_iter."""
    if isinstance(reported := getattr(model, "converged_", None), bool | np.bool_):
        return bool(reported)
    if any(map(_NON_CONVERGENCE_WARNING.search, warning_messages)):
        return False
    n_iter, max_iter = getattr(model, "n_iter_", None), getattr(model, "max_iter", None)
    if isinstance(n_iter, Integral) and isinstance(max_iter, Integral) and int(max_iter) > 0:
        return bool(n_iter < max_iter)
    return None


def _fit_builtin(method: Method, dataset: Dataset, seed: int, clock: Clock) -> tuple[Any, Any, float]:
    algorithm = load_clusterer(method.code)
    model = algorithm(**method.params, **dict.fromkeys(get_seed_names(algorithm), seed))
    X = _restore_source_dtype(dataset) if algorithm.tags.supports_float32 else dataset.X
    start = clock()
    model.fit_validated(X)
    return model, model.labels_, clock() - start


def _restore_source_dtype(dataset: Dataset) -> NDArray[np.floating]:
    """Return a wide `dataset.X` in its `source_dtype`, unless preprocessing has made that conversion lossy."""
    X = dataset.X
    if dataset.source_dtype == X.dtype or X.shape[1] < _MIN_FLOAT32_FEATURES:
        return X
    with np.errstate(over="ignore"):
        converted = X.astype(dataset.source_dtype)
    return converted if np.array_equal(converted, X) else X


def _fit_external(method: Method, dataset: Dataset, seed: int, clock: Clock) -> tuple[Any, Any, float]:
    """Fit a scikit-learn-style clusterer on a copy of `dataset.X`. Return (model, labels, seconds)."""
    is_alias = method.code.use in SKLEARN_ALIASES and not dataset.pairwise
    origin = compute_stable_origin(dataset.X, method.params) if is_alias else np.zeros(0)

    def fit_model(model: Any) -> tuple[Any, Any, float]:
        X = dataset.X - origin if origin.any() else dataset.X.copy()
        start = clock()
        labels = _fit_predict_labels(model, X, dataset, seed)
        seconds = clock() - start
        if origin.any():
            restore_origin(model, origin)
        return model, _validate_labels(labels, dataset.n_rows), seconds

    return call_with_seeded_instance(load_clusterer(method.code), method.code, method.params, seed, fit_model)


def _fit_predict_labels(model: Any, X: Any, dataset: Dataset, seed: int) -> Any:
    returns_labels = hasattr(model, "fit_predict")
    fit = model.fit_predict if returns_labels else model.fit
    labels = fit(X, **dict.fromkeys(get_nonstandard_seed_names(fit.__func__) if ismethod(fit) else (), seed))
    if returns_labels and labels is not None and labels is not model:
        return labels
    if (labels := getattr(model, "labels_", None)) is None and hasattr(model, "predict"):
        # `fit` may have modified X in place.
        return model.predict(dataset.X.copy())
    return labels


def _validate_labels(output: Any, n_rows: int) -> NDArray[np.integer]:
    remedy = "Return one integer per row, with -1 for noise."
    if output is None:
        raise KmxError("The clusterer returned no labels.", "Return them from fit_predict, or set labels_ in fit.")
    if isinstance(output, tuple) and any(map(np.ndim, output)):
        raise KmxError("The clusterer returned a tuple of arrays.", "Return the labels alone from fit_predict.")
    labels = np.asarray(output)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        received = f"labels of shape {labels.shape}" if labels.ndim else f"a {type(output).__name__}"
        raise KmxError(f"The clusterer returned {received} for {n_rows} rows.", remedy)
    labels = labels.ravel()
    if labels.dtype == object:
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels == np.trunc(labels))).all():
        raise KmxError("The clusterer returned labels that are not integers.", remedy)
    if labels.min() < OUTLIER:
        raise KmxError(f"The clusterer returned the label {int(labels.min())}.", remedy)
    if labels.max() >= 2**31:
        labels = np.where(labels == OUTLIER, OUTLIER, np.unique(labels, return_inverse=True)[1])
    return labels


def _downcast_labels(labels: NDArray[Any]) -> NDArray[np.integer]:
    """Cast `labels` to a small integer dtype with headroom, since a study keeps every run's labels in memory."""
    max_label = labels.max()
    return labels.astype(np.int8 if max_label < 100 else np.int16 if max_label < 30_000 else np.int32)


def _extract_centers(model: Any, dataset: Dataset) -> Floats | None:
    try:
        centers = np.array(next((getattr(model, n) for n in _CENTER_ATTRIBUTES if hasattr(model, n)), None), np.float64)
    except TypeError, ValueError:
        return None
    in_input_space = centers.ndim == 2 and centers.shape[1] == dataset.X.shape[1]
    return centers if in_input_space and not dataset.pairwise else None
