"""Scoring a fit on a data set that has several reference labelings."""

from collections.abc import Sequence

from kmx.fitting.scoring import score_fit
from kmx.records import Dataset, Metric, Outcome


def score_against_closest(dataset: Dataset, fit: Outcome, metrics: Sequence[Metric]) -> dict[str, float | str]:
    """Return `score_fit`, with each external metric at its best value over the labelings of `dataset`.

    A metric without a direction uses the labeling with the highest adjusted Rand index.
    """
    scores = score_fit(dataset, fit, metrics)
    external_metrics = [metric for metric in metrics if metric.requires_labels_true]
    if not (dataset.alternative_labelings and external_metrics):
        return scores
    from kmx.metrics.registry import find_metric

    variants = dataset.split_labelings()
    candidates = [scores.copy(), *(score_fit(variant, fit, external_metrics) for variant in variants[1:])]
    for metric in external_metrics:
        values = criteria = [candidate[metric.name] for candidate in candidates]
        if metric.better is None:
            criteria = [score_fit(variant, fit, [find_metric("ari")])["ari"] for variant in variants]
        if defined := {index: value for index, value in enumerate(criteria) if not isinstance(value, str)}:
            select_best = min if metric.better == "lower" else max
            scores[metric.name] = values[select_best(defined, key=defined.__getitem__)]
    return scores
