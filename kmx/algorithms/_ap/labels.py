"""Post-processing of the exemplars from message passing, and label assignment."""

import numpy as np

from kmx.algorithms._ap.similarities import Similarities, prepare_points
from kmx.records import OUTLIER, Floats, Ints


def repair_exemplars(similarities: Similarities, exemplars: Ints, preferences: Floats, first_duplicates: Ints) -> Ints:
    """Return `exemplars` without duplicate rows, plus every row that has no edge to an exemplar."""
    if similarities.is_matrix and exemplars.size:
        best_similarities = similarities.find_nearest(similarities.select_columns(exemplars))[1]
        return np.union1d(exemplars, np.flatnonzero(best_similarities == -np.inf))
    if (first_duplicates[exemplars] == exemplars).all():
        return exemplars
    exemplars = exemplars[np.argsort(-preferences[exemplars], kind="stable")]
    return np.sort(exemplars[np.unique(first_duplicates[exemplars], return_index=True)[1]])


def assign_labels(
    similarities: Similarities, exemplars: Ints, preference: float | Floats, *, refine: bool
) -> tuple[Ints, Ints]:
    """Return the final exemplars and each row's label. With `refine`, cluster medoids replace `exemplars`."""
    if not exemplars.size:
        return exemplars, np.full(similarities.n, OUTLIER)
    labels = similarities.find_nearest(similarities.select_columns(exemplars))[0]
    labels[exemplars] = np.arange(exemplars.size)
    if not refine:
        return exemplars, labels
    medoids = _find_medoids(similarities, exemplars, labels, np.full(labels.size, preference))
    return assign_labels(similarities, medoids, preference, refine=False)


def _find_medoids(similarities: Similarities, exemplars: Ints, labels: Ints, preferences: Floats) -> Ints:
    """Return the medoid of each cluster in `labels`. A tie, as in any two-row cluster, goes to the lowest index."""
    # Only differences between preferences matter, and a very low one would dominate the sum.
    totals = similarities.compute_cluster_totals(labels, preferences - preferences[exemplars][labels])
    ranked = np.lexsort((-totals, labels))
    medoids = ranked[np.searchsorted(labels[ranked], np.arange(exemplars.size))]
    for j in np.flatnonzero((medoids != exemplars) & (totals[medoids] == totals[exemplars])):
        # A tied exemplar is kept if its preference is at least its similarity to the medoid.
        similarity = similarities.compute_block(exemplars[j : j + 1], similarities.select_columns(medoids[j : j + 1]))
        if similarity[0, 0] <= preferences[exemplars[j]]:
            medoids[j] = exemplars[j]
    return np.sort(medoids)


def find_nearest_exemplars(X: Floats, exemplars: Floats, affinity: str) -> Ints:
    """Return, for each row of `X`, the index of the most similar row of `exemplars` under `affinity`."""
    if not exemplars.size:
        return np.full(X.shape[0], OUTLIER)
    columns = Similarities(prepare_points(exemplars, affinity), affinity).all_columns
    return Similarities(prepare_points(X, affinity), affinity).find_nearest(columns)[0]
