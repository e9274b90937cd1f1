"""The choice of a parameter combination for each data set, under the study's selection scope."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from kmx.plan import AlgorithmSpec, Plan
from kmx.records import Floats

type Combination = dict[str, Any]
type ScoreGetter = Callable[[str, Combination], tuple[float, bool]]
"""For a data set and a combination: the mean score (higher is better; NaN if missing), and whether it is complete."""


def select_combinations(plan: Plan, spec: AlgorithmSpec, get_score: ScoreGetter) -> dict[str, Combination]:
    """Return the combination of `spec` for each of its data sets. Complete results win, and ties go to the first."""
    datasets, scope = list(filter(spec.includes_dataset, plan.datasets)), plan.config.selection.scope

    def select_on_dataset(name: str) -> Combination:
        def compute_sort_key(combination: Combination) -> tuple[bool, float]:
            score, is_complete = get_score(name, combination)
            return is_complete, -np.inf if np.isnan(score) else score

        return max(spec.list_combinations(name), key=compute_sort_key)

    if scope == "dataset":
        return {name: select_on_dataset(name) for name in datasets}
    combinations = spec.list_combinations()
    results = np.array([[get_score(name, c) for c in combinations] for name in datasets], dtype=float)
    scores, is_complete = results[..., 0], results[..., 1]
    if plan.metrics[spec.entry.select or ""].has_units:
        scores = np.array([_convert_to_ranks(row) for row in scores])
    # A missing score counts as the worst on its data set, so that failing on a hard data set is no advantage.
    scores = np.where(np.isnan(scores), np.nan_to_num(np.fmin.reduce(scores, axis=1, keepdims=True)), scores)
    sample_keys = [plan.datasets[name].sweep_name or (name,) for name in datasets]
    member_counts = Counter(sample_keys)
    weights = np.array([1 / member_counts[key] for key in sample_keys])
    source_keys = np.array([plan.config.source_indices[name] for name in datasets])

    def select_on_rows(is_used: np.ndarray) -> Combination:
        totals = (scores[is_used] * weights[is_used, None]).sum(axis=0)
        sort_keys = [
            (n, float(f"{total:.12g}")) for n, total in zip(is_complete[is_used].sum(axis=0), totals, strict=True)
        ]
        return combinations[sort_keys.index(max(sort_keys))]

    if scope == "global":
        return dict.fromkeys(datasets, select_on_rows(np.ones(len(datasets), bool)))
    by_source = {key: select_on_rows(source_keys != key) for key in set(source_keys.tolist())}
    return {name: by_source[key] for name, key in zip(datasets, source_keys.tolist(), strict=True)}


def _convert_to_ranks(scores: Floats) -> Floats:
    """Return the ascending average rank of each of `scores`, keeping NaN."""
    ordered = np.sort(scores)
    ranks = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") + 1) / 2
    return np.where(np.isnan(scores), np.nan, ranks)


def list_edge_keys(spec: AlgorithmSpec, dataset: str, combination: Combination) -> list[str]:
    """Return the numeric keys whose value in `combination` is the lowest or highest that `spec` tries on `dataset`."""
    range_keys, combinations = spec.entry.default_range_keys, spec.list_combinations(dataset)
    keys = []
    for key in combination if range_keys is None else filter(combination.__contains__, range_keys):
        numbers = {c[key] for c in combinations if type(c[key]) in (int, float)}
        if (
            type(combination[key]) in (int, float)
            and len(numbers) > 1
            and combination[key] in (min(numbers), max(numbers))
        ):
            keys.append(key)
    return keys
