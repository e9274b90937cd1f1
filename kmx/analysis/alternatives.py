"""The partitions for the other values of k, which the report lets its reader choose."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kmx.analysis.analysis import Analysis
from kmx.analysis.fit import map_native_labels, sort_labels_by_size
from kmx.analysis.profiles.profiler import Profiler
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.numeric.intersections import mask_small_intersections
from kmx.records import OUTLIER, Ints

_MAX_ALTERNATIVES = 15
_MAX_OMITTED_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Alternative:
    labels: Ints
    """The cluster of each row, numbered by descending size."""
    profiled_labels: Ints
    """`labels`, with OUTLIER for the rows that `profiles` omits."""
    profiles: Profiler | None
    """None if the profiles would reveal rows."""


def iterate_alternatives(analysis: Analysis) -> Iterator[Alternative]:
    """Yield the partitions for the other k in the k table of `analysis`, the most relevant first.

    Without `analysis.show_rows`, the profiles omit the rows that a comparison of partitions would single out.
    """
    clustering, partitions = analysis.clustering, analysis.validation.partitions
    min_size = 1 if analysis.show_rows else MIN_DISCLOSED_SIZE
    k_values = [k for k in _rank_k_values(analysis) if k in partitions and k != clustering.n_clusters]
    labelings = {}
    for k in k_values[:_MAX_ALTERNATIVES]:
        native_labels = sort_labels_by_size(partitions[k], clustering.preprocessed.row_order)
        if len(native_labels) == k:
            labelings[k] = map_native_labels(partitions[k], native_labels)
    profiled_k_values, is_omitted = _select_profiled(clustering.labels, labelings, min_size)
    for k, labels in labelings.items():
        profiled_labels = np.where(is_omitted | (k not in profiled_k_values), OUTLIER, labels)
        profiled = clustering.replace_labels(profiled_labels, k)
        yield Alternative(
            labels, profiled_labels, Profiler(profiled, analysis.show_rows) if k in profiled_k_values else None
        )


def _rank_k_values(analysis: Analysis) -> list[int]:
    """Return each k of the k table: recommended ones, neighbors of the selected one, then the rest in order."""
    validation, candidates = analysis.validation, analysis.validation.k_table
    by_silhouette = sorted(candidates, key=lambda candidate: -(candidate.silhouette or 0))
    best = [*by_silhouette[:1], *[candidate for candidate in by_silhouette if candidate.is_stable][:1]]
    recommended = {validation.suggested_k, *validation.other_levels, *(candidate.k for candidate in best)}
    k_values = (candidate.k for candidate in candidates)
    return sorted(k_values, key=lambda k: (k not in recommended, abs(k - analysis.clustering.n_clusters) > 1, k))


def _select_profiled(reference: Ints, labelings: Mapping[int, Ints], min_size: int) -> tuple[list[int], np.ndarray]:
    """Return the keys of the `labelings` that can be profiled without a few rows, and the mask of those rows."""
    selected: list[int] = []
    is_omitted = np.zeros(len(reference), bool)
    if min_size <= 1:
        return list(labelings), is_omitted
    sizes = np.bincount(reference + 1)
    # The overall statistics of `reference` omit a small cluster, and those of another partition would not.
    for k in () if ((sizes > 0) & (sizes < min_size)).any() else labelings:
        candidates = {other: labelings[other] for other in (*selected, k)}
        mask = mask_small_intersections(reference, list(candidates.values()), min_size)
        kept_sizes = (np.bincount(labels[~mask] + 1, minlength=count + 1)[1:] for count, labels in candidates.items())
        if mask.mean() <= _MAX_OMITTED_FRACTION and all(sizes.all() for sizes in kept_sizes):
            selected, is_omitted = list(candidates), mask
    return selected, is_omitted
