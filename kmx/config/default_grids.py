"""The grid that `grid: default` gives each built-in algorithm. docs/tuning.md lists them."""

import math
from collections.abc import Mapping
from typing import Any

from kmx.algorithms import list_algorithm_names, load_algorithm_class
from kmx.config.ranges import Range
from kmx.config.relative_keys import get_parameter_name
from kmx.errors import KmxError

type GridTemplate = dict[str, Range | list[Any]]

ROW_COUNT_PARAMETERS = ("n_neighbors", "min_neighbors", "min_samples", "min_cluster_size")
"""A combination of a default grid is skipped on a data set with no more rows than its value of one of these."""


def _make_log_range(first: float, last: float, count: int) -> Range:
    return Range.model_construct(first=first, last=last, count=count, log=True)


_METRICS: GridTemplate = {"metric": ["euclidean", "manhattan"]}
_PREFERENCES: GridTemplate = {"preference/squared_distance": _make_log_range(-0.25, -128.0, 10)}
_ERROR_RATIOS: GridTemplate = {"error_ratio": [0.02, 0.05, 0.1, 0.2]}

DEFAULT_GRIDS: dict[str, GridTemplate] = {
    "adaptive-sa-kmeans": {"min_neighbors": _make_log_range(2, 16, 4)},
    "ant-kmeans": {"move_probability": [0.5, 0.7, 0.9], "n_ants": [5, 10, 20]},
    "ap": _PREFERENCES,
    "auto": {},
    "average": _METRICS,
    "birch": {"threshold/median_distance": _make_log_range(0.02, 0.32, 9)},
    "complete": _METRICS,
    "dbscan": {"eps/neighbor_distance": _make_log_range(0.5, 8.0, 13), "min_samples": [3, 5, 10, 20]},
    "dpc": {"neighbor_fraction": _make_log_range(0.005, 0.16, 6), "kernel": ["gaussian", "cutoff"]},
    "fcm": {"m": _make_log_range(1.1, 3.0, 6)},
    "gmm": {
        "reg_covar/squared_distance": [1e-7, 1e-5, 1e-3],
        "covariance_type": ["full", "tied", "diag", "spherical"],
    },
    "hdbscan": {"min_cluster_size": _make_log_range(5, 80, 5), "min_samples": [2, 5, 10, 20]},
    "kmeans": {"init": ["k-means++", "random"], "n_init": [1, 10]},
    "kmedoids": _METRICS,
    "leiden": {"resolution": _make_log_range(0.005, 2.0, 7), "n_neighbors": [10, 15, 30]},
    "meanshift": {"bandwidth/median_distance": _make_log_range(0.0625, 1.0, 9)},
    "minibatch-kmeans": {"batch_size": [64, 256, 1024], "n_init": [1, 10]},
    "optics": {"xi": _make_log_range(0.01, 0.27, 4), "min_samples": [5, 10, 20], "min_cluster_size": [0.03, 0.1]},
    "sa-kmeans": {"effort": [0.5, 1.0, 2.0, 4.0]},
    "single": _METRICS,
    "spectral": {"n_neighbors": _make_log_range(5, 80, 9), "affinity": ["nearest_neighbors"]},
    "svd-sap": _PREFERENCES | _ERROR_RATIOS,
    "ward": {},
}


def _get_template(use: str, params: Mapping[str, Any]) -> GridTemplate:
    """Return the template of `use`, without the parameters that have no effect under `params`."""
    affinity = params.get("affinity")
    if use in ("ap", "svd-sap"):
        others = _ERROR_RATIOS if use == "svd-sap" else {}
        if params.keys() & {"n_clusters", "preference", "preference_quantile"}:
            return others or {"damping": [0.5, 0.7, 0.9]}
        if affinity not in (None, "euclidean"):
            return {"preference_quantile": [0.0, 0.01, 0.05, 0.1, 0.25, 0.5], **others}
    if use == "spectral" and affinity not in (None, "nearest_neighbors"):
        return {"gamma*squared_distance": _make_log_range(0.5, 128.0, 9)} if affinity == "rbf" else {}
    if use == "dpc" and "cutoff" in params:
        return {"kernel": DEFAULT_GRIDS[use]["kernel"]}
    return DEFAULT_GRIDS[use]


def build_default_grid(
    use: Any, params: Mapping[str, Any], trial_count: int | None
) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the default grid of `use` without the parameters in `params`, and its keys whose values are a range.

    The range is subdivided until the grid has `trial_count` combinations.
    """
    if not isinstance(use, str) or use.lower() not in DEFAULT_GRIDS:
        remedy = "List the values to try, such as grid: {k: [5, 10]}."
        raise KmxError("'grid: default' requires an algorithm name from `kmx list`.", remedy)
    params = {get_parameter_name(key): value for key, value in params.items()}
    if params.get("published") is True and use.lower() in list_algorithm_names():
        params |= load_algorithm_class(use.lower()).tags.published_params
    template = {k: v for k, v in _get_template(use.lower(), params).items() if get_parameter_name(k) not in params}
    list_combination_count = math.prod(len(values) for values in template.values() if isinstance(values, list))
    min_count = math.ceil((trial_count or 1) / list_combination_count)
    grid = {k: v if isinstance(v, list) else _subdivide_range(v, min_count) for k, v in template.items()}
    return grid, [key for key, values in template.items() if isinstance(values, Range)]


def _subdivide_range(template: Range, min_count: int) -> list[Any]:
    """Return at least `min_count` values of `template`; for integer bounds, the distinct rounded values."""
    # A logarithmic Range requires positive bounds.
    sign, count = (1 if template.first > 0 else -1), max(template.count or 2, min_count)
    values = [sign * v for v in _make_log_range(abs(template.first), abs(template.last), count).generate_values()]
    return list(dict.fromkeys(map(round, values))) if isinstance(template.first, int) else values
