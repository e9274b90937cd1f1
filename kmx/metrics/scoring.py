"""Scoring one run with several metrics, which share intermediate results."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from kmx.metrics._labeling import Labeling
from kmx.metrics._validation import UndefinedMetricError
from kmx.metrics.registry import DEFINITIONS, METRICS, Scorer, find_metric
from kmx.records import Dataset, Metric, NoisePolicy

_POLICY_DESCRIPTIONS: dict[NoisePolicy, str] = {
    "group": "count as one more cluster",
    "singletons": "count as one cluster each",
    "nearest": "join the cluster with the nearest mean",
    "exclude": "are left out",
}


def _wrap_labels(dataset: Dataset, labels: ArrayLike) -> Labeling:
    X, truth = None if dataset.pairwise else dataset.X, dataset.y if dataset.class_sizes else None
    return Labeling(np.asarray(labels, dtype=np.int64), X, truth)


def compute_scores(dataset: Dataset, labels: ArrayLike, metrics: Sequence[Metric]) -> dict[str, float | str]:
    """Return the value of each of `metrics` for the integer `labels`, or the reason that it is undefined.

    Diagnostic metrics and user-defined metrics are skipped.
    """
    labeling = _wrap_labels(dataset, labels)
    scores: dict[str, float | str] = {}
    for metric in metrics:
        if isinstance(metric.function, Scorer):
            try:
                scores[metric.name] = metric.function(labeling.apply_noise_policy(metric.noise), **metric.params)
            except UndefinedMetricError as reason:
                scores[metric.name] = str(reason)
    return scores


def select_default_metrics(dataset: Dataset, noise: NoisePolicy = "group") -> list[Metric]:
    """Return the default metrics that apply to `dataset`: the internal ones, then the external ones under `noise`."""
    metrics = [
        find_metric(name, noise=noise)
        for name, definition in DEFINITIONS.items()
        if definition.is_default
        and not ("X" in definition.array_names and dataset.pairwise)
        and (dataset.class_sizes or not METRICS[name].requires_labels_true)
    ]
    return sorted(metrics, key=lambda metric: metric.requires_labels_true)


def describe_noise_handling(metrics: Iterable[Metric]) -> str:
    """Describe in one sentence how `metrics` treat rows labeled -1; empty if none has a noise policy."""
    nouns: dict[NoisePolicy, list[str]] = {}
    for metric in metrics:
        if metric.noise:
            nouns.setdefault(metric.noise, []).append(metric.noun)
    clauses = [
        f"{_POLICY_DESCRIPTIONS[policy]} ({'' if len(nouns) == 1 else ', '.join(names) + '; '}noise: {policy})"
        for policy, names in nouns.items()
    ]
    return f"Rows labelled as noise {' or '.join(clauses)}." if clauses else ""
