"""Detecting a feature that alone predicts the clusters."""

from dataclasses import dataclass

import numpy as np

from kmx.analysis.profiles.statistics import Variable
from kmx.numeric.sampling import sample_evenly
from kmx.records import OUTLIER, Ints

_MIN_GAIN = 0.9
"""The fraction of the majority baseline's errors that a dominant feature removes."""
_MIN_RECALL = 0.8
"""The fraction of every cluster that it recovers."""
_MAX_CLUSTERS = 200
_MAX_CANDIDATES = 3
_MIN_CORRELATION = 0.5
_MIN_CORRELATED_FEATURES = 5
"""A feature with this many others at `_MIN_CORRELATION` or above is redundant, as in a series or an image."""
_CORRELATION_ROWS = 2000


@dataclass(frozen=True)
class DominantFeature:
    """A feature that alone predicts the clusters."""

    variable: Variable
    accuracy: float
    alternatives: list[Variable]
    """Other features that also do."""


def find_dominant_feature(
    features: list[Variable], labels: Ints, samples: list[Ints], *, is_scaled: bool
) -> DominantFeature | None:
    """Return the best of the first `features` that recovers every cluster in `labels`, unless it is redundant.

    `features` are by descending importance, and `samples` has rows of each cluster.
    """
    if len(samples) > _MAX_CLUSTERS:
        return None
    sizes = np.bincount(labels + 1, minlength=len(samples) + 1)[1:]
    baseline, accuracies = sizes.max() / len(labels), {}
    for feature in features[:_MAX_CANDIDATES]:
        is_correct = _predict_clusters(feature, labels, samples, sizes) == labels
        recalls = np.bincount(labels + 1, is_correct, len(samples) + 1)[1:] / sizes
        if is_correct.mean() - baseline >= _MIN_GAIN * (1 - baseline) and recalls.min() >= _MIN_RECALL:
            accuracies[feature] = float(is_correct.mean())
    dominant = sorted(accuracies, key=lambda feature: -accuracies[feature])
    # If every candidate qualifies, naming them would suggest that the untested features do not.
    if not dominant or len(dominant) == _MAX_CANDIDATES < len(features):
        return None
    rows = sample_evenly(np.concatenate(samples), _CORRELATION_ROWS)
    if _is_redundant(dominant[0], features, rows, is_scaled=is_scaled):
        return None
    return DominantFeature(dominant[0], accuracies[dominant[0]], dominant[1:])


def _is_redundant(feature: Variable, features: list[Variable], rows: Ints, *, is_scaled: bool) -> bool:
    """Return whether many other `features` correlate with `feature` on `rows`, so that the clusters do not need it."""
    others = [other for other in features if other is not feature and not other.levels]
    if feature.levels or len(others) < _MIN_CORRELATED_FEATURES:
        return False
    values = np.ma.masked_invalid(np.array([variable.values[rows] for variable in (feature, *others)], float))
    centered = np.ma.filled(values - values.mean(axis=1, keepdims=True), 0)
    norms = np.linalg.norm(centered, axis=1)
    # An unscaled feature with most of the variance determines the distances, whatever correlates with it.
    if not is_scaled and norms[0] > np.linalg.norm(norms[1:]):
        return False
    is_correlated = abs(centered[1:] @ centered[0]) > _MIN_CORRELATION * norms[0] * norms[1:]
    return bool(is_correlated.sum() >= _MIN_CORRELATED_FEATURES)


def _predict_clusters(variable: Variable, labels: Ints, samples: list[Ints], sizes: Ints) -> Ints:
    """Predict each row's cluster from `variable`: by level, or by the best choice of one interval per cluster."""
    rows, k = np.concatenate(samples), len(samples)
    rows = rows[~np.isnan(variable.values[rows])]
    if not len(rows):
        return np.full(len(labels), OUTLIER - 1)
    unique, codes = np.unique(variable.values[rows], return_inverse=True)
    weights = (sizes / list(map(len, samples)))[labels[rows]]
    counts = np.bincount(labels[rows] * len(unique) + codes, weights, k * len(unique)).reshape(k, -1)
    by_value = counts.argmax(axis=0)
    if not variable.levels:
        order = np.argsort(counts @ np.arange(len(unique)) / np.maximum(counts.sum(axis=1), 1e-300))
        # correct[i] is the maximum weight that the clusters so far classify correctly among the i lowest values.
        correct, gains = np.zeros(len(unique) + 1), []
        for cluster in order:
            cumulative = np.append(0, counts[cluster].cumsum())
            gains.append(correct - cumulative)
            correct = np.maximum.accumulate(gains[-1]) + cumulative
        end = len(unique)
        for cluster, gain in zip(order[::-1], gains[::-1], strict=True):
            by_value[:end] = cluster
            end = int(gain[: end + 1].argmax())
    predicted = by_value[unique.searchsorted(variable.values).clip(max=len(unique) - 1)]
    return np.where(np.isnan(variable.values), OUTLIER - 1, predicted)
