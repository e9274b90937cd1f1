"""Selection of k among candidate partitions, and the diagnostics of that selection."""

from typing import NamedTuple

import numpy as np

from kmx.algorithms._auto.measures import Measures, measure_partition
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.settings import SETTINGS
from kmx.algorithms._find_k.merging import KCandidate
from kmx.algorithms._kmeans.lloyd import Partition
from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.centroids import compute_calinski_harabasz
from kmx.numeric.sampling import sample_by_hash
from kmx.records import Curve, Diagnostics, Floats, Ints

_MAX_CLARITY_ROWS = 2_000
_MIN_CLARITY = 0.5
"""A lower clarity adds a note to the diagnostics."""


class KSelection(NamedTuple):
    """The initial centers of the final run, and the diagnostics of their selection."""

    centers: Floats
    curve: Curve
    clarity: float
    n_iter: int
    """The k-means iterations of the search."""

    def get_diagnostics(self, final_n_iter: int) -> Diagnostics:
        notes: tuple[str, ...] = ()
        if len(self.centers) == 1:
            notes = ("The structure is weak: no low-density region separates the rows, so they form one cluster.",)
        elif self.clarity < _MIN_CLARITY:
            notes = ("The structure is weak: the clusters overlap, and another k may fit as well.",)
        facts = {"total_iterations": self.n_iter + final_n_iter, "k_clarity": self.clarity}
        return Diagnostics(facts, {"k": self.curve}, notes)


def select_k(candidates: list[KCandidate], X: Floats) -> KSelection:
    """Select the one of `candidates` with the highest Calinski-Harabasz index on `X`."""
    scores = [_score_partition(candidate.partition) for candidate in candidates]
    best = candidates[int(np.argmax(scores))]
    rule = "the highest index" if len(candidates) > 1 else "the only candidate"
    # Of several candidates with the same k, the curve shows the best.
    by_k = dict(sorted(zip([float(candidate.k) for candidate in candidates], scores, strict=True)))
    curve = Curve("clusters", "Calinski-Harabasz index", list(by_k), list(by_k.values()), float(best.k), rule)
    # The final run repeats the best candidate's iterations.
    n_iter = sum(candidate.partition.n_iter for candidate in candidates if candidate is not best)
    return KSelection(best.initial_centers, curve, _measure_clarity(X, best.partition.labels), n_iter)


def _score_partition(partition: Partition) -> float:
    """Return the Calinski-Harabasz index of `partition`, kept finite for clusters of identical rows."""
    means = partition.centers - partition.centers[0]
    return compute_calinski_harabasz(np.bincount(partition.labels), means, partition.inertia, min_inertia_ratio=1e-12)


def _measure_clarity(X: Floats, labels: Ints) -> float:
    """Return the clarity of the clusters of `X` in `labels`, on a sample."""
    if len(X) < 3 or not labels.any():
        return 0.0
    indices = sample_by_hash(X, _MAX_CLARITY_ROWS)
    with limit_blas_threads():
        sample = Sample(X[indices])
        return convert_to_clarity(
            measure_partition(sample, np.unique(labels[indices[sample.indices]], return_inverse=True)[1])
        )


def convert_to_clarity(measures: Measures) -> float:
    """Return the cut ratio in `measures` rescaled: 1 for empty gaps, and below 0.5 for overlapping clusters."""
    return 1 / (1 + (measures.cut_ratio / SETTINGS.max_separated_cut_ratio) ** 2)
