"""The validation of one clustering: its structure, its stability and the k table."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kmx.algorithms import load_algorithm_class
from kmx.analysis.capabilities import PartitionScorer, Predict, Repartitioner
from kmx.analysis.fit import Clustering
from kmx.analysis.request import DEFAULT_ALGORITHM
from kmx.analysis.validation.k_selection import KCandidate, score_candidates, score_labelings
from kmx.analysis.validation.resampling import (
    N_FOLDS,
    Resampler,
    make_model_partitioner,
    make_refit_partitioner,
    select_sample,
)
from kmx.analysis.validation.stability import Stability, compute_stability
from kmx.numeric.sampling import group_by_cluster, sample_evenly
from kmx.records import OUTLIER, Floats, Ints, count_cluster_sizes

_MAX_CANDIDATES = 9
_MAX_SMALL_K = 20
_MIN_SAMPLED_PER_CLUSTER = 30
_MIN_MEAN_SAMPLED_PER_CLUSTER = 10
_MIN_NESTED_FRACTION = 0.95
_MIN_LEVEL_STABILITY = 0.95
"""Any union of separate clusters is fairly stable, so another level needs more."""
_MAX_NOISE_INCREASE = 0.1
_MAX_COUNTED_ROWS = 250_000


class Validator:
    """Validates `clustering` lazily on one bounded sample. `searched` holds the candidates of `select_k`, if it ran."""

    def __init__(self, clustering: Clustering, searched: list[KCandidate] | None = None) -> None:
        self._clustering, self._request, self._k = clustering, clustering.request, clustering.n_clusters
        self.searched = searched
        self.is_k_fixed = clustering.method.params.get(clustering.method.count_parameter or "") is not None
        self.can_repartition = isinstance(clustering.fit.model, Repartitioner)
        self._scorer = clustering.fit.model if isinstance(clustering.fit.model, PartitionScorer) else None
        self._has_features = not clustering.preprocessed.dataset.pairwise
        self._is_enabled = self._has_features and not self._request.quick
        self._refit_partitioner = make_refit_partitioner(lambda _: clustering.method)

    @cached_property
    def _resampler(self) -> Resampler:
        """The resampler of the clustering's own method."""
        clustering, labels = self._clustering, self._clustering.labels
        max_k = self._request.k_range[1] if self.searched and self._request.k_range else self._k
        members = clustering.members
        if self._scorer:
            # The sample does not depend on the requested k, so that -k reproduces its row of the k table.
            labels = self._scorer.get_natural_labels()
            members = group_by_cluster(clustering.preprocessed.row_order, labels, int(labels.max()) + 1)
        indices = select_sample(clustering.preprocessed, max(max_k, len(members)), can_repartition=self.can_repartition)
        sizes = np.bincount(labels[indices] + 1, minlength=len(members) + 1)[1:]
        small = np.flatnonzero(sizes < _MIN_SAMPLED_PER_CLUSTER)
        if len(indices) < len(labels) and len(small) * _MIN_SAMPLED_PER_CLUSTER <= len(indices):
            # Small clusters are oversampled, since proportional sampling alone would make them unstable.
            oversampled = [sample_evenly(members[cluster], _MIN_SAMPLED_PER_CLUSTER) for cluster in small]
            indices = np.concatenate([indices[~np.isin(labels[indices], small)], *oversampled])
        partitioner = self._refit_partitioner
        if self.can_repartition:
            partitioner = make_model_partitioner(clustering.fit.model, is_external=not clustering.method.is_builtin)
        is_concurrent = self.can_repartition and clustering.method.is_builtin
        # A fold that lost most of a small cluster by chance would select another k.
        strata = labels[indices] if self._scorer else None
        return Resampler(clustering.preprocessed, indices, partitioner, is_concurrent=is_concurrent, strata=strata)

    @cached_property
    def _reference_model(self) -> Any:
        """The default algorithm fitted on the sample. It supplies the capabilities that the fitted model lacks."""
        model = load_algorithm_class(DEFAULT_ALGORITHM)(random_state=0)
        model.fit_validated(self._resampler.X)
        return model

    @property
    def n_sampled(self) -> int:
        return len(self._resampler.indices)

    @property
    def _is_sample_too_small(self) -> bool:
        return self.n_sampled < min(len(self._clustering.labels), _MIN_MEAN_SAMPLED_PER_CLUSTER * self._k)

    @cached_property
    def structure(self) -> str | None:
        """One of "separate", "overlapping" and "none"; None if it was not assessed."""
        if (assessor := self._clustering.assessor) is not None:
            return assessor.structure_
        if not self._is_enabled or self._is_sample_too_small:
            return None
        if self._k < 2:
            return "none"
        if (reference := self._reference_model).structure_ != "separate":
            return reference.structure_
        # The clusters are separate too if each of the reference's separate clusters lies within one of them.
        labels = self._clustering.labels[self._resampler.indices]
        groups = group_by_cluster(np.flatnonzero(labels != OUTLIER), reference.labels_, reference.n_clusters_)
        n_nested = sum(np.bincount(labels[indices]).max() for indices in groups if len(indices))
        return "separate" if n_nested >= _MIN_NESTED_FRACTION * sum(map(len, groups)) else "overlapping"

    @cached_property
    def stability_skip_reason(self) -> str:
        """The reason that `stability` is None; empty if it is measured."""
        if not self._is_enabled:
            return "skipped by --quick" if self._has_features else "not measured for a similarity matrix"
        if self._k < 2:
            return "undefined for fewer than two clusters"
        resampler, labels, sample = self._resampler, self._clustering.labels, f"a sample of {self.n_sampled:,} rows"
        if self._is_sample_too_small:
            return f"not measured, as {sample} is too small for {self._k:,} clusters"
        if self.can_repartition:
            # One pass over a fold serves every k, so the k table's refits are made at the same time.
            resampler.fit_folds([self._refit_k, self._k, *self._list_k_values()], N_FOLDS)
        elif not self.is_k_fixed and self.n_sampled < len(labels):
            # A radius or a preference that suits all rows may not suit the lower density of a sample.
            sample_labels = resampler.fit_sample([self._k]).get(self._k, np.full(1, OUTLIER))
            noise_increase = np.mean(sample_labels == OUTLIER) - np.mean(labels == OUTLIER)
            if len(count_cluster_sizes(sample_labels)) != self._k or noise_increase > _MAX_NOISE_INCREASE:
                return f"not measured, as {self._clustering.algorithm} finds other clusters in {sample}"
        has_refits = bool(resampler.fit_folds([self._refit_k])[self._refit_k])
        return "" if has_refits else "not measured, as no subsample could be clustered"

    @property
    def _refit_k(self) -> int | None:
        """None where the refits select k anew, so that the stability covers that choice too."""
        return None if self._scorer and not self.is_k_fixed else self._k

    @cached_property
    def stability(self) -> Stability | None:
        if self.stability_skip_reason:
            return None
        labels = self._clustering.labels[self._resampler.indices]
        return compute_stability(labels, self._k, self._resampler.fit_folds([self._refit_k])[self._refit_k])

    @cached_property
    def confidence(self) -> Floats | None:
        if self.stability is None:
            return None
        return self.stability.compute_confidence(self._clustering.preprocessed.dataset.X, self._clustering.labels)

    @cached_property
    def suggested_k(self) -> int | None:
        """The best k above 1, if the clustering has fewer than two clusters."""
        assessor = self._clustering.assessor
        if self._k > 1 or (assessor is None and not self._is_enabled):
            return None
        assessor = self._reference_model if assessor is None else assessor
        k = max(assessor.n_clusters_, assessor.best_division_ or 0)
        return int(k) if k > 1 else None

    @cached_property
    def k_table(self) -> list[KCandidate]:
        """The candidates in order of k. That of the clustering's k is scored on the clustering's labels."""
        if not self._has_features or (self._request.quick and not self.searched):
            return []
        if self._scorer:
            return self._score_own_partitions(self._scorer)
        clustering, resampler = self._clustering, self._table_resampler
        has_other_k = self.can_repartition or (not self.is_k_fixed and self._k <= _MAX_SMALL_K)
        k_values = self._list_k_values() if has_other_k and not self._is_sample_too_small else []
        scored = score_candidates(resampler, k_values, {self._k: clustering.labels[resampler.indices]})
        by_k = {candidate.k: candidate for candidate in (*(self.searched or ()), *scored)}
        by_k[self._k] = replace(
            by_k[self._k],
            stability=self.stability.overall if self.stability else None,
            smallest_cluster=min(map(len, clustering.members), default=0),
            score=by_k[self._k].silhouette if self.searched else None,
        )
        return [by_k[k] for k in sorted(by_k)]

    @cached_property
    def _table_resampler(self) -> Resampler:
        """The resampler of the k table's other rows: the reference model's, if the algorithm takes no k."""
        if self.can_repartition or self.is_k_fixed or self._is_sample_too_small or self._k > _MAX_SMALL_K:
            return self._resampler
        partitioner = make_model_partitioner(self._reference_model)
        return Resampler(self._clustering.preprocessed, self._resampler.indices, partitioner, is_concurrent=True)

    def _score_own_partitions(self, scorer: PartitionScorer) -> list[KCandidate]:
        """Return a candidate for each partition of `scorer`. Its stability is that of refits with the same k."""
        indices, is_counted = self._resampler.indices, len(self._clustering.labels) <= _MAX_COUNTED_ROWS
        labelings = {
            k: scorer.compute_partition(k)[indices] if is_counted else scorer.compute_partition(k, indices)
            for k in {*scorer.scores_, self._k}
        }
        refitted = [] if self._is_sample_too_small else sorted(scorer.scores_)
        candidates = []
        for candidate in score_labelings(self._resampler, labelings, refitted):
            smallest = candidate.smallest_cluster
            if is_counted or candidate.k == self._k:
                smallest = int(np.bincount(scorer.compute_partition(candidate.k)).min())
            candidates.append(replace(candidate, smallest_cluster=smallest, score=scorer.scores_.get(candidate.k)))
        return candidates

    @cached_property
    def partitions(self) -> dict[int, Ints]:
        """The labels of all rows, in any numbering, for each k of the k table."""
        partitions, X = {self._k: self._clustering.labels}, self._clustering.preprocessed.dataset.X
        for k in (candidate.k for candidate in self.k_table if candidate.k != self._k):
            if self._scorer:
                partitions[k] = self._scorer.compute_partition(k)
            elif predict := self._find_predictor(k):
                partitions[k] = predict(X)
        return dict(sorted(partitions.items()))

    def _find_predictor(self, k: int) -> Predict | None:
        resampler = self._table_resampler
        if self.searched:
            partitioner = make_refit_partitioner(self._request.build_method)
            resampler = Resampler(self._clustering.preprocessed, resampler.indices, partitioner)
        return resampler.fit_predictor(k)

    @cached_property
    def other_levels(self) -> list[int]:
        """The nearest coarser and finer k whose clusters are separate and stable, at a peak of the silhouette."""
        if not self._scorer or self._k < 2:
            return []
        scores = {candidate.k: candidate.silhouette or -1 for candidate in self.k_table}
        clear = [
            candidate.k
            for candidate in self.k_table
            if (candidate.stability or 0) >= _MIN_LEVEL_STABILITY
            and self._scorer.get_structure(candidate.k) == "separate"
            and candidate.k + 1 in scores
            and scores[candidate.k] > max(scores.get(candidate.k - 1, -np.inf), scores[candidate.k + 1])
        ]
        return [k for k in clear if k < self._k][-1:] + [k for k in clear if k > self._k][:1]

    def _list_k_values(self) -> list[int]:
        """Return the scorer's values of k, or 2 to 10, or a window around a larger k, within the requested range."""
        if self._scorer:
            return list(self._scorer.scores_)
        center = self.suggested_k or self._k
        min_k, max_k = self._request.k_range or (2, max(center, self.n_sampled // 3))
        min_k, max_k = max(2, min_k), min(max_k, self.n_sampled - 1)
        if self._request.k_range and max_k - min_k < 3 * _MAX_CANDIDATES:
            return list(range(min_k, max_k + 1)) or [2]
        count = _MAX_CANDIDATES if center <= _MAX_SMALL_K else 5
        start = max(min_k, min(center - count // 2, max_k - count + 1)) if center >= 10 or min_k > 2 else min_k
        return list(range(start, min(start + count, max_k + 1))) or [2]
