"""The partitions that one search gives: the best for each k, the best k, and the labels of all rows."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from kmx.algorithms._auto.null_hypothesis import is_unimodal
from kmx.algorithms._auto.partitions import Partition
from kmx.algorithms._auto.pool import CandidatePool
from kmx.algorithms._auto.predictor import AutoPredictor
from kmx.algorithms._auto.projection import Matrix
from kmx.algorithms._auto.sampling import find_distant_groups
from kmx.algorithms._auto.search import search_counts
from kmx.algorithms._auto.selection import Candidate
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.records import Ints

type Structure = Literal["separate", "overlapping", "none"]

CONSECUTIVE_COUNTS = 9
"""How many of the smallest values of k are all compared."""
_MAX_TINY_ROWS, _MAX_SMALL_ROWS, _MIN_DUNN_INDEX = 50, 500, 1.2


class Level(NamedTuple):
    """The partition of all rows into one number of clusters, which are numbered from the largest."""

    method: str
    predictor: AutoPredictor
    labels: Ints
    is_outlier: NDArray[np.bool_]


class Model:
    """The partitions of `X` for every k, from the `pool` of candidates for its rows at `indices`.

    `counts` are the values of k that were compared, starting with `consecutive` ones from 2. `best_k` is the best
    of them, and `natural_k` is that, or 1 if the rows form a single cluster.
    """

    def __init__(
        self, X: Matrix, indices: Ints, pool: CandidatePool, min_cluster_size: int | None, consecutive: int
    ) -> None:
        self.indices, self.pool, self.sample = indices, pool, pool.sample
        self._min_cluster_size, self._rows = min_cluster_size, self.sample.projection.transform_blocks(X)
        self._levels: dict[int, Level] = {}
        self._selected: dict[int, Candidate | None] = {}
        row_count, has_distinct_rows = len(self.sample.rows), self.sample.distinct_count > 1
        self.is_too_small = min(row_count, X.shape[0]) < 2 * pool.min_size or not has_distinct_rows
        self.counts = search_counts(pool, 2, row_count, consecutive) if has_distinct_rows else []
        self.best_k, self.scores = self._compare_counts(self.counts)
        best = self.select(self.best_k) if self.best_k > 1 else None
        self.has_clusters = bool(
            best
            and not self.is_too_small
            and pool.has_min_size(best)
            and (self._is_isolated(best) or not is_unimodal(X[indices], self.sample))
        )
        self.natural_k = self.best_k if self.has_clusters else 1

    def _is_isolated(self, candidate: Candidate) -> bool:
        """Return whether empty regions divide `candidate`, which needs no further test."""
        rows, labels = self.sample.graph.rows, candidate.partition.labels
        # Few edges are weak evidence, so in a small graph Dunn's index suffices, and in a tiny one it decides.
        if len(rows) <= _MAX_SMALL_ROWS:
            distances, is_within = cdist(rows, rows), labels[:, None] == labels
            if distances[~is_within].min() > _MIN_DUNN_INDEX * distances[is_within].max():
                return True
        # Along a line, chance gaps are nearly empty too.
        is_linear = self.sample.is_thin and not self.sample.is_curved
        has_gaps = candidate.measures.cut_ratio < SETTINGS.max_separated_cut_ratio / 2
        return has_gaps and not is_linear and len(rows) > _MAX_TINY_ROWS

    def find_missed_rows(self, min_size: int) -> Ints:
        """Return the rows of distant groups of `min_size` rows or more that are too small in the sample."""
        is_outlier = self.get_level(self.natural_k).is_outlier
        sampled = self.indices[self.sample.indices]
        outliers, inliers = np.flatnonzero(is_outlier), self._rows[sampled[~is_outlier[sampled]]]
        return outliers[find_distant_groups(self._rows[outliers], inliers, min_size)]

    def _compare_counts(self, counts: list[int]) -> tuple[int, dict[int, float]]:
        """Return the best of `counts`, or 1 if none satisfies `min_cluster_size`, and their scores."""
        selected = self._select_all(counts)
        scores = self.pool.compute_scores(selected, counts)
        # Rounding lets the smaller k decide between equal scores.
        ranks = {k: (self.pool.has_min_size(selected[k]), round(scores[k], 9)) for k in selected}
        best = max(ranks, key=ranks.__getitem__, default=1)
        # A partition that scores higher has too small a cluster, so it was no alternative.
        return best, {k: score for k, score in scores.items() if ranks[k][1] <= ranks[best][1]}

    def _select_all(self, counts: list[int]) -> dict[int, Candidate]:
        return {k: candidate for k in counts if (candidate := self.select(k))}

    def select(self, k: int) -> Candidate | None:
        """Return the best candidate with `k` clusters, or None if none satisfies `min_cluster_size`."""
        if k not in self._selected:
            candidates = self.pool.rank_candidates(k)
            self._selected[k] = next(filter(self._has_min_cluster_size, candidates), None)
        return self._selected[k]

    def _has_min_cluster_size(self, candidate: Candidate) -> bool:
        if not self._min_cluster_size:
            return True
        if candidate.measures.smallest_size < self.pool.min_size // 2:
            return False
        predictor = AutoPredictor.from_partition(self.sample, candidate.partition)
        return bool(np.bincount(predictor.labels[self._find_prototypes(predictor)]).min() >= self._min_cluster_size)

    def select_count(self, min_k: int, max_k: int) -> tuple[int, dict[int, float]]:
        """Return the best k from `min_k` to `max_k`, or 1 if none is feasible, and the scores to show beside it."""
        if min_k == max_k:
            counts = [k for k in (min_k - 1, min_k, min_k + 1) if k > 1 and (k == min_k or k <= self.pool.max_k)]
            scores = self.scores | self.pool.compute_scores(self._select_all(counts), self.counts or counts)
            return min_k if min_k > 1 and self.select(min_k) else 1, dict(sorted(scores.items()))
        best, scores, first = self.best_k, self.scores, max(2, min_k)
        if (min_k > 2 or max_k < self.pool.max_k) and first <= self.sample.distinct_count:
            consecutive = max_k - first + 1 if max_k - first < 3 * CONSECUTIVE_COUNTS else 1
            counts = [k for k in self.counts if min_k <= k <= max_k]
            counts += search_counts(self.pool, first, max_k, consecutive)
            best, scores = self._compare_counts(sorted(set(counts)))
        return 1 if min_k == self.natural_k == 1 else best, scores

    def get_structure(self, k: int) -> Structure:
        if k == 1 or not self.has_clusters or not (candidate := self.select(k)):
            return "none"
        is_separate = candidate.measures.cut_ratio < SETTINGS.max_separated_cut_ratio or self._is_isolated(candidate)
        return "separate" if is_separate else "overlapping"

    def _get_partition(self, k: int) -> Partition:
        if k > 1 and (candidate := self.select(k)):
            return candidate.partition
        row_count, width = self.sample.rows.shape
        return Partition("centroids", np.zeros(row_count, dtype=np.int64), np.zeros((1, 1 + width)))

    def build_predictor(self, k: int) -> AutoPredictor:
        """Return the predictor of `k` clusters, in arbitrary order. `k` must be 1 or have a candidate."""
        return AutoPredictor.from_partition(self.sample, self._get_partition(k))

    def label_rows(self, k: int, indices: Ints) -> Ints:
        """Return the labels for `k` of the rows at `indices`, in arbitrary order."""
        predictor = self.build_predictor(k)
        return predictor.labels[predictor.find_prototypes(self._rows[indices])]

    def get_level(self, k: int) -> Level:
        if k not in self._levels:
            partition, predictor = self._get_partition(k), self.build_predictor(k)
            prototypes = self._find_prototypes(predictor)
            sizes = np.bincount(predictor.labels[prototypes], minlength=k)
            # Ties go by the first principal axis, which no unit, offset or order of rows changes.
            positions = np.bincount(partition.labels, self.sample.rows[:, 0]) / np.bincount(partition.labels)
            predictor.labels = np.lexsort((positions, -sizes)).argsort()[predictor.labels]
            is_outlier = predictor.find_outliers(self._rows, prototypes)
            self._levels[k] = Level(partition.method, predictor, predictor.labels[prototypes], is_outlier)
        return self._levels[k]

    def _find_prototypes(self, predictor: AutoPredictor) -> Ints:
        return predictor.find_prototypes(self._rows) if predictor.coefficients.size else self._nearest_sampled

    @cached_property
    def _nearest_sampled(self) -> Ints:
        """Each row's nearest sampled row, which serves every partition that has no coefficients."""
        return find_nearest_neighbors(self._rows, self.sample.rows, 1)[1][:, 0]
