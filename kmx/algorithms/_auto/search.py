"""The search over the number of clusters."""

from kmx.algorithms._auto.pool import CandidatePool

_SCREENING_MARGIN = 10.0
"""How much the other generators may improve on the quality of the hierarchies."""
_SCREENED_COUNTS, _MAX_CLIMBS = 2, 7
_MAX_EXACT_COUNT = 200
"""Among more clusters, single steps would take long and gain little."""


def estimate_count(pool: CandidatePool) -> int:
    """Return the number of clusters that the hierarchies of `pool` alone would select."""
    candidates = pool.screen(2, pool.max_k)
    return max(candidates, key=pool.compute_quality).partition.k if candidates else 1


def search_counts(pool: CandidatePool, min_k: int, max_k: int, consecutive: int) -> list[int]:
    """Search from `min_k` to `max_k` clusters, and return the counts that were compared, ascending.

    These are the first `consecutive` counts, the most promising of the rest, and the steps of a hill climb.
    """
    max_k = max(min_k, min(max_k, pool.max_k))
    tried = {*range(min_k, min(min_k + consecutive, max_k + 1))}
    pool.generate_candidates(tried)
    for candidate in pool.screen(min_k + consecutive, max_k)[:_SCREENED_COUNTS]:
        best_quality = max((pool.compute_quality(pool.rank_candidates(k)[0]) for k in tried), default=-float("inf"))
        if pool.compute_quality(candidate) > best_quality - _SCREENING_MARGIN:
            tried.add(candidate.partition.k)
    tried = tried or {min_k}
    for _ in range(_MAX_CLIMBS):
        pool.generate_candidates(tried)
        best = max(sorted(tried), key=lambda k: pool.compute_rank(pool.rank_candidates(k)[0]))
        sizes = (1 if best < _MAX_EXACT_COUNT else best // 25, best // 8)
        steps = {best + sign * size for sign in (-1, 1) for size in sizes} - tried
        if not (steps := {k for k in steps if min_k <= k <= max_k}):
            break
        tried |= steps
    pool.generate_candidates(tried)
    pool.freeze_qualities()
    return sorted(tried)
