"""The candidates of all generators for each k, built on demand and ranked by quality."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from kmx.algorithms._auto.centroids import CentroidGenerator
from kmx.algorithms._auto.communities import CommunityGenerator
from kmx.algorithms._auto.density_tree import DensityGenerator
from kmx.algorithms._auto.measures import Measures, measure_partition
from kmx.algorithms._auto.mixture import MixtureGenerator
from kmx.algorithms._auto.partitions import Generator, Partition
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.selection import Candidate, Selector, compute_agreements
from kmx.algorithms._auto.spectral import SpectralGenerator
from kmx.numeric.bisection import split_rows
from kmx.numeric.jit.kernels import run_tasks
from kmx.records import Ints

MIN_ROWS_PER_CLUSTER = 5
"""On average. A search does not go beyond the k that this allows."""
_EQUIVALENT_ARI, _EQUIVALENT_QUALITY_LOSS = 0.95, 2.0
_WORK_PER_ROW = 500
"""Threads start at 2,000 rows. With fewer, the steps mostly hold the GIL."""


class CandidatePool:
    """The candidates for `sample`. Those with a cluster of fewer than `min_size` rows rank last.

    The candidates for a k depend only on the sample, so the order in which counts are tried changes nothing.
    """

    def __init__(self, sample: Sample, min_size: int) -> None:
        self.sample, self.min_size = sample, min_size
        graphs = sample.graphs
        self.max_k = min(len(sample.rows) // min(MIN_ROWS_PER_CLUSTER, min_size), sample.distinct_count)
        communities = self._map_concurrently(CommunityGenerator, graphs)
        self._spectral = [SpectralGenerator(g, c.micro_clusters) for g, c in zip(graphs, communities, strict=True)]
        centroids = CentroidGenerator(sample.rows, sample.graph, communities[0])
        mixtures = MixtureGenerator(sample, [centroids, self._spectral[-1]])
        self._hierarchies: list[Generator] = [communities[0], DensityGenerator(sample.graph, min_size)]
        self._generators: list[Generator] = [centroids, mixtures, *self._hierarchies, *communities[1:], *self._spectral]
        self._selector = Selector(sample)
        self._candidates: dict[int, list[Candidate]] = {}
        self._screened: dict[int, list[Candidate]] = {}
        self._measures: dict[bytes, Measures] = {}
        self._best_icl, self._is_frozen = -np.inf, False

    def screen(self, min_k: int, max_k: int) -> list[Candidate]:
        """Return the best candidate of the hierarchies at a few counts from `min_k` to `max_k`, best first.

        The hierarchies are cheap at any k. The counts are those that they suggest and a geometric series.
        """
        counts = {k for hierarchy in self._hierarchies for k in hierarchy.suggest_counts()}
        counts.update(np.geomspace(min_k, max(min_k, min(max_k, 4 * min_k)), 5).round().astype(int).tolist())
        counts = {k for k in counts if min_k <= k <= max_k}
        missing = sorted(counts - self._screened.keys())
        self._screened.update(zip(missing, self._build_candidates(self._hierarchies, missing), strict=True))
        best = [max(found, key=self.compute_rank) for k in sorted(counts) if (found := self._screened[k])]
        return sorted(best, key=self.compute_rank, reverse=True)

    def rank_candidates(self, k: int) -> list[Candidate]:
        """Return the candidates with `k` clusters, best first. `k` must not exceed the distinct rows."""
        self.generate_candidates([k])
        ranked = sorted(self._candidates[k], key=self.compute_rank, reverse=True)
        # Labeling by the nearest sampled row is slower and stores rows, so a formula for the same clusters is better.
        for candidate in ranked:
            if candidate.partition.coefficients is not None and self._is_equivalent(candidate, ranked[0]):
                return [candidate, *(other for other in ranked if other is not candidate)]
        return ranked

    def _is_equivalent(self, candidate: Candidate, best: Candidate) -> bool:
        return candidate is best or (
            self.has_min_size(candidate) == self.has_min_size(best)
            and self.compute_quality(best) - self.compute_quality(candidate) < _EQUIVALENT_QUALITY_LOSS
            and compute_agreements(candidate.partition, [best.partition])[0] > _EQUIVALENT_ARI
        )

    def compute_scores(self, candidates: dict[int, Candidate], counts: Iterable[int]) -> dict[int, float]:
        """Return the expected adjusted Rand index of each of `candidates`, over all candidates for `counts`."""
        others = [candidate for k in counts for candidate in self.rank_candidates(k)]
        others = [candidate for candidate in others if self.has_min_size(candidate)] or others
        qualities = np.array([self.compute_quality(candidate) for candidate in others])
        return {
            k: self._selector.compute_expected_ari(one.partition, others, qualities) for k, one in candidates.items()
        }

    def has_min_size(self, candidate: Candidate) -> bool:
        return candidate.measures.smallest_size >= self.min_size

    def compute_quality(self, candidate: Candidate) -> float:
        return self._selector.compute_quality(candidate, self._best_icl)

    def compute_rank(self, candidate: Candidate) -> tuple[bool, float]:
        # Rounding lets the order of the generators decide between equal partitions.
        return self.has_min_size(candidate), round(self.compute_quality(candidate), 6)

    def generate_candidates(self, counts: Iterable[int]) -> None:
        """Add the candidates for each of `counts` that has none yet."""
        if missing := sorted(set(counts) - self._candidates.keys()):
            for k, candidates in zip(missing, self._build_candidates(self._generators, missing), strict=True):
                self._candidates[k] = candidates or [self._split_distinct_rows(k)]

    def freeze_qualities(self) -> None:
        """Fix the likelihood that qualities are relative to, so that later candidates change none of them."""
        self._is_frozen = True

    def _build_candidates(self, generators: list[Generator], counts: list[int]) -> list[list[Candidate]]:
        """Return the candidates of `generators` for each of `counts`."""
        groups = self._map_concurrently(partial(self._generate, generators), counts)
        measures = iter(self._measure([partition.labels for group in groups for partition in group]))
        eigengaps = [float(np.mean([spectral.measure_eigengap(k) for spectral in self._spectral])) for k in counts]
        return [
            [Candidate(partition, next(measures), eigengap) for partition in group]
            for group, eigengap in zip(groups, eigengaps, strict=True)
        ]

    def _generate(self, generators: list[Generator], k: int) -> list[Partition]:
        # The graph has duplicates apart, but they share a cluster.
        partitions = (
            replace(partition, labels=partition.labels[self.sample.first_copies])
            for generator in generators
            for partition in generator.generate(k)
            if partition.k == k
        )
        return [partition for partition in partitions if np.count_nonzero(np.bincount(partition.labels)) == k]

    def _measure(self, labelings: list[Ints]) -> list[Measures]:
        """Return the measures of `labelings`. Generators often agree, so equal partitions are measured once."""
        keys = [_encode_partition(labels) for labels in labelings]
        new = {key: labels for key, labels in zip(keys, labelings, strict=True) if key not in self._measures}
        measured = self._map_concurrently(partial(measure_partition, self.sample), list(new.values()))
        for key, measures in zip(new, measured, strict=True):
            self._measures[key] = measures
            if not self._is_frozen:
                self._best_icl = max(self._best_icl, measures.icl)
        return [self._measures[key] for key in keys]

    def _map_concurrently[T, R](self, function: Callable[[T], R], items: list[T]) -> list[R]:
        return run_tasks(lambda index: function(items[index]), len(items), work=_WORK_PER_ROW * len(self.sample.rows))

    def _split_distinct_rows(self, k: int) -> Candidate:
        """Return some partition into `k` clusters, for when every generator loses one among duplicates."""
        labels = split_rows(self.sample.rows, k)
        return Candidate(Partition("centroids", labels), self._measure([labels])[0], 0.0)


def _encode_partition(labels: Ints) -> bytes:
    """Return a key that is equal for equal partitions, by naming each cluster after its last row."""
    last_rows = np.empty(labels.max() + 1, dtype=np.int32)
    last_rows[labels] = np.arange(len(labels))
    return last_rows[labels].tobytes()
