"""Scoring candidate values of k, and selecting one for an algorithm that does not search a range itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmx.analysis.fit import PreprocessedData
from kmx.analysis.request import Request
from kmx.analysis.validation.resampling import N_FOLDS, Resampler, make_refit_partitioner, select_sample
from kmx.analysis.validation.stability import MIN_FAIRLY_STABLE, MIN_STABLE, compute_mean_ari
from kmx.errors import KmxError
from kmx.numeric.silhouette import compute_mean_silhouettes
from kmx.records import OUTLIER, Ints

_MAX_RANGE_LENGTH = 100


@dataclass(frozen=True)
class KCandidate:
    """One row of the k table. `sse` and `smallest_cluster` are extrapolated from the sample to all rows."""

    k: int
    silhouette: float | None
    sse: float | None
    stability: float | None
    smallest_cluster: int
    score: float | None = None
    """The criterion that selects k: the algorithm's own score, or in a range the silhouette."""

    @property
    def is_stable(self) -> bool:
        return (self.stability or 0) >= MIN_STABLE

    @property
    def is_fairly_stable(self) -> bool:
        return (self.stability or 0) >= MIN_FAIRLY_STABLE


def select_k(preprocessed: PreprocessedData, request: Request) -> tuple[int, list[KCandidate]]:
    """Return the k in `request.k_range` with the best silhouette, preferring stable ones, and all candidates."""
    assert request.k_range is not None
    min_k, max_k = request.k_range
    if max_k - min_k >= _MAX_RANGE_LENGTH:
        problem = f"-k must span at most {_MAX_RANGE_LENGTH} values for {request.method.code.use}; got {min_k}-{max_k}."
        raise KmxError(problem, "Narrow the range, or remove -a.")
    indices = select_sample(preprocessed, max_k, can_repartition=False)
    resampler = Resampler(preprocessed, indices, make_refit_partitioner(request.build_method))
    candidates = score_candidates(resampler, range(max(2, min_k), max_k + 1), {})
    candidates = [replace(candidate, score=candidate.silhouette) for candidate in candidates]
    best = max(candidates, key=lambda candidate: (candidate.is_fairly_stable, candidate.silhouette or 0), default=None)
    # If every refit failed, the fit on all rows raises the cause.
    return best.k if best else min_k, candidates


def score_candidates(resampler: Resampler, k_values: Sequence[int], fitted: Mapping[int, Ints]) -> list[KCandidate]:
    """Score each feasible k in `k_values` and each of the sample's labelings in `fitted`, in order of k."""
    labelings = resampler.fit_sample(k_values)
    labelings = {k: labels for k, labels in labelings.items() if len(set(labels.tolist()) - {OUTLIER}) == k}
    return score_labelings(resampler, {**labelings, **fitted}, list(labelings))


def score_labelings(resampler: Resampler, labelings: Mapping[int, Ints], refitted: Sequence[int]) -> list[KCandidate]:
    """Score the sample's `labelings` in order of k, with the stability of those whose k is in `refitted`."""
    refits, labelings = resampler.fit_folds(refitted, N_FOLDS), dict(sorted(labelings.items()))
    silhouettes = compute_mean_silhouettes(resampler.X, list(labelings.values()))
    candidates = []
    for (k, labels), silhouette in zip(labelings.items(), silhouettes, strict=True):
        clusters = [resampler.X[labels == label] for label in np.unique(labels[labels != OUTLIER])]
        # Centering on a member makes the error of identical rows exactly 0.
        sse = sum(len(rows) * (rows - rows[0]).var(axis=0).sum() for rows in clusters) * resampler.row_weight
        stability = compute_mean_ari(labels, refits[k]) if refits.get(k) else None
        min_size = round(min(map(len, clusters), default=0) * resampler.row_weight)
        candidates.append(KCandidate(k, silhouette, float(sse) if clusters else None, stability, min_size))
    return candidates
