"""Measure the scales of a data set that relative parameter keys refer to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kmx import fitting
from kmx.config.relative_keys import NEIGHBOR_RANK
from kmx.errors import KmxError
from kmx.fitting.steps import apply_transformer
from kmx.records import Dataset, Floats, TransformerSpec

_MAX_QUERY_ROWS = 200
_BLOCK_VALUES = 2**22
_SCIPY_METRICS = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}


class ScaleCache:
    """Measures each data set once for each sequence of steps and distance metric."""

    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        self._datasets = datasets
        self._scales: dict[Any, dict[str, float]] = {}

    def get_scales(self, dataset_name: str, steps: Sequence[TransformerSpec], metric: str) -> dict[str, float]:
        key = dataset_name, tuple((step.code, repr(step.params)) for step in steps), metric
        if key not in self._scales:
            self._scales[key] = _measure_dataset(self._datasets[dataset_name], steps, metric)
        return self._scales[key]


def _measure_dataset(dataset: Dataset, steps: Sequence[TransformerSpec], metric: str) -> dict[str, float]:
    if dataset.pairwise:
        # Similarities are taken as negative squared distances, as in affinity propagation.
        magnitudes = abs(
            dataset.X[~np.eye(dataset.n_rows, dtype=bool)] if isinstance(dataset.X, np.ndarray) else dataset.X.data
        )
        distance = _compute_positive_median(np.asarray(magnitudes, float)) ** 0.5
        return _build_scales(distance, distance)
    for step in steps:
        try:
            dataset = apply_transformer(step, dataset, 0)
        except (Exception, SystemExit) as error:  # A step is user code, and may raise anything.
            problem = f"The step {step.code.use} failed on {dataset.name}: {fitting.format_exception(error)}"
            raise KmxError(problem, "Check the step and its 'params'.") from None
    return measure_scales(dataset.X, metric)


def measure_scales(X: Floats, metric: str = "euclidean") -> dict[str, float]:
    """Return each scale of SCALE_DESCRIPTIONS, from a fixed sample of the distinct rows of `X` to all of them."""
    from scipy.spatial.distance import cdist

    # Sorting also makes the sample independent of the row order.
    rows = np.unique(X, axis=0)
    queries = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_QUERY_ROWS)).astype(int)]
    rank, neighbor_distances = min(NEIGHBOR_RANK, len(rows) - 1), []
    try:
        metric = _SCIPY_METRICS.get(metric, metric)
        for block in np.array_split(queries, min(len(queries), len(queries) * len(rows) // _BLOCK_VALUES + 1)):
            neighbor_distances += np.partition(cdist(block, rows, metric), rank)[:, rank].tolist()
        pair_distances = cdist(queries, queries, metric)[np.triu_indices(len(queries), 1)]
    except ValueError:
        raise KmxError(f"The data's scale cannot be measured with metric={metric}.", "List absolute values.") from None
    return _build_scales(*map(_compute_positive_median, (np.array(neighbor_distances), pair_distances)))


def _compute_positive_median(values: Floats) -> float:
    """Return the median of the positive finite `values`, or 1 if there are none."""
    positive = values[(values > 0) & np.isfinite(values)]
    return float(np.median(positive)) if len(positive) else 1.0


def _build_scales(neighbor_distance: float, median_distance: float) -> dict[str, float]:
    return {
        "neighbor_distance": neighbor_distance,
        "median_distance": median_distance,
        "squared_distance": median_distance * median_distance,
    }
