"""The search for a preference that gives a requested number of clusters.

The search variable is the preference offset: the maximum similarity minus the preference.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt

import numpy as np

from kmx.algorithms._ap.adaptation import run_with_adaptive_preference
from kmx.algorithms._ap.problem import Preference
from kmx.algorithms._ap.runs import Run, RunHistory, Schedule
from kmx.algorithms._ap.similarities import Similarities
from kmx.errors import KmxError
from kmx.numeric.jit.lanes import vector_kernel
from kmx.numeric.validation import build_too_few_distinct_error
from kmx.records import Floats, Ints

_SAMPLE_ROWS = 2000
_MAX_MEDOIDS = 128
_BISECTION_RTOL = 0.004
"""The relative width of the offset bracket at which bisection stops; smaller for many clusters."""
_PLATEAU_RATIO = 1e6
"""A cluster count that is constant while the offset changes by this factor is considered final."""
_LOWER_DAMPINGS = (0.8, 0.7, 0.6, 0.5)
_JITTER_FRACTION, _MAX_JITTERS = 0.02, 8
"""After a relative error in k of at most this fraction, the offsets are jittered by it, up to this many times."""
_MIN_ADAPTIVE_ROWS, _SMALL_CLUSTER_ROWS = 8000, 300

CountsByOffset = dict[float, int | None]
"""The number of clusters at each offset, or None if the run did not converge."""


def search_preference(runs: RunHistory, k: int) -> Run:
    """Return a converged run with `k` clusters or, if no run converges, the run whose count is closest to `k`."""
    similarities, preference, initial = runs.problem.similarities, runs.problem.preference, runs.schedule
    n_distinct = np.unique(runs.problem.first_duplicates).size
    if k > n_distinct:
        raise build_too_few_distinct_error(k, n_distinct, len(runs.problem.first_duplicates))
    if 1 < k < n_distinct and not isinstance(preference, np.ndarray) and similarities.is_constant():
        raise KmxError(
            f"n_clusters={k} requires unequal similarities; all pairs of rows are equally similar.",
            "Check the data: a matrix needs its similarities off the diagonal.",
        )
    max_similarity = similarities.compute_max()
    max_similarity = max_similarity if max_similarity > -np.inf else 0.0
    relative_preference: Preference = 0.0 if preference is None else preference - np.max(preference)
    if k == n_distinct:
        return runs.run_until_converged(
            max_similarity + (abs(max_similarity) or 1.0) + (relative_preference - np.min(relative_preference)),
            may_raise_damping=True,
        )
    offset = 0.0 if preference is None else max_similarity - float(np.max(preference))
    offset = offset if offset > 0 else estimate_offset(similarities, max_similarity, k)
    if _should_adapt_preference(similarities.n, k, initial):
        initial_offset = estimate_offset(similarities, max_similarity, similarities.n // _SMALL_CLUSTER_ROWS)
        run = run_with_adaptive_preference(runs, k, max_similarity + relative_preference, initial_offset, offset)
        if run.passing.converged and run.exemplars.size == k:
            return run
    # A count that one damping skips is often reached at another.
    lower = [replace(initial, damping=damping) for damping in _LOWER_DAMPINGS if not initial.is_user_damping]
    for schedule in [initial, *initial.build_fallbacks(), *lower]:
        for jitter in _generate_jitters(similarities.n):
            counts = _bisect_offset(runs, schedule, k, max_similarity, relative_preference + offset * jitter, offset)
            if k in counts.values():
                return runs.completed[-1]
            errors = [(abs(count - k), -order, p) for order, (p, count) in enumerate(counts.items()) if count]
            error, _, offset = min(errors, default=(k, 0, offset))
            if error > _JITTER_FRACTION * k:
                break
        if _has_plateaued(counts):
            break
    reached = sorted({run.exemplars.size for run in runs.completed if run.passing.converged})
    if not reached:
        return min(runs.completed, key=lambda run: abs(run.exemplars.size - k))
    raise KmxError(
        f"No preference was found that gives n_clusters={k}: {len(runs.completed)} runs reached "
        f"{', '.join(map(str, reached))}.",
        "Set n_clusters to one of those counts, or use k-means.",
    )


def _bisect_offset(
    runs: RunHistory, schedule: Schedule, k: int, max_similarity: float, relative_preference: Preference, start: float
) -> CountsByOffset:
    """Try offsets from `start` until one gives `k` clusters, the bracket closes, or too many runs fail to converge."""
    counts: CountsByOffset = {}
    max_failures = 3 if schedule.is_user_damping else 1
    for offset in _propose_offsets(start, k, counts):
        run = runs.run_once(max_similarity - offset + relative_preference, schedule)
        counts[offset] = run.exemplars.size if run.passing.converged else None
        if counts[offset] == k or list(counts.values()).count(None) == max_failures:
            break
    return counts


def _generate_jitters(n_rows: int) -> Iterator[Preference]:
    """Yield zero, then pseudorandom jitter vectors of length `n_rows`, as fractions of the offset.

    With many clusters the count often jumps by two as the offset changes. Jitter moves those jumps.
    """
    yield 0.0
    for seed in range(_MAX_JITTERS):
        yield _JITTER_FRACTION * (np.random.PCG64(1 + seed).random_raw(n_rows) * 2.0**-63 - 1)


def _should_adapt_preference(n_rows: int, k: int, schedule: Schedule) -> bool:
    """Return whether `n_rows` is large enough, relative to `k`, for adaptation. A custom `schedule` rules it out."""
    is_customized = (
        schedule.is_user_damping or callable(schedule.damping) or schedule.convergence_iter or schedule.max_iter
    )
    return n_rows > max(_MIN_ADAPTIVE_ROWS, _SMALL_CLUSTER_ROWS * k) and not is_customized


def estimate_offset(similarities: Similarities, max_similarity: float, k: int) -> float:
    """Estimate, on a sample of rows, an offset at which `k` medoids cost less than both `k - 1` and `k + 1`."""
    n = similarities.n
    rows = np.sort(np.argsort(np.random.PCG64(0).random_raw(n), kind="stable")[:_SAMPLE_ROWS])
    costs = max_similarity - similarities.compute_block(rows, similarities.select_columns(rows))
    np.fill_diagonal(costs, 0.0)
    unlinked = np.isinf(costs)
    costs[unlinked] = 0.0
    max_cost = float(costs.max()) or abs(max_similarity) or 1.0
    costs[unlinked] = 2 * max_cost
    if similarities.weights is not None:
        costs *= similarities.weights[rows, None]
    sample_k = min(k, _MAX_MEDOIDS, rows.size - 1 if rows.size == n else rows.size // 4)
    # With many clusters the cost reduction of one more is too noisy, so use a wider finite difference.
    k_step = min(1 + sample_k // 30, rows.size - sample_k)
    by_medoid, cost_bound, totals = costs.T.copy(), 2 * costs.max(), []
    medoids = np.empty(0, np.int64)
    for count in (max(sample_k - k_step, 1), sample_k, sample_k + k_step):
        medoids = np.concatenate([medoids, np.full(count - medoids.size, -1)])
        first, second, assignment = np.empty(rows.size), np.empty(rows.size), np.empty(rows.size, np.int64)
        totals.append(_improve_medoids(by_medoid, medoids, cost_bound, first, second, assignment, np.empty(count)))
    after = (totals[1] - totals[2]) / k_step
    before = (totals[0] - totals[1]) / k_step if k > 1 else 4 * after
    offset = sqrt(before) * sqrt(after) if min(before, after) > 0 else max(before, after) / 2
    return (offset if offset > 0 else max_cost) * n / rows.size * sample_k / k


@vector_kernel
def _improve_medoids(
    costs: Floats,
    medoids: Ints,
    cost_bound: float,
    first: Floats,
    second: Floats,
    assignment: Ints,
    removal_loss: Floats,
) -> float:
    """Replace each -1 in `medoids` greedily, apply cost-reducing swaps, and return the total cost.

    `costs[c, i]` is the cost of assigning row i to medoid c, and `cost_bound` exceeds every cost. `first`, `second`
    and `assignment` receive each row's two lowest costs and nearest medoid; `removal_loss` is scratch space.
    """
    n, k = costs.shape[0], medoids.size
    unchanged, candidate, is_stale = 0, 0, True
    for _ in range(8 * n):
        if is_stale:
            for i in range(n):
                first[i], second[i], assignment[i] = cost_bound, cost_bound, 0
            for m in range(k):
                if medoids[m] < 0:
                    medoids[m] = 0
                    for i in range(n):
                        medoids[m] = i if first[i] > first[medoids[m]] else medoids[m]
                for i in range(n):
                    cost = costs[medoids[m], i]
                    second[i] = min(second[i], max(cost, first[i]))
                    assignment[i] = m if cost < first[i] else assignment[i]
                    first[i] = min(first[i], cost)
        if unchanged == n:
            break
        for m in range(k):
            removal_loss[m] = 0.0
        gain = 0.0
        for i in range(n):
            cost = costs[candidate, i]
            gain += max(first[i] - cost, 0.0)
            removal_loss[assignment[i]] += max(min(cost, second[i]) - first[i], 0.0)
        removed = 0
        for m in range(k):
            removed = m if removal_loss[m] < removal_loss[removed] else removed
        is_stale = removal_loss[removed] < gain * (1 - 1e-9)
        if is_stale:
            medoids[removed], unchanged = candidate, 0
        unchanged, candidate = unchanged + 1, (candidate + 1) % n
    total = 0.0
    for i in range(n):
        total += first[i]
    return total


def _propose_offsets(start: float, k: int, counts: CountsByOffset) -> Iterator[float]:
    """Yield offsets from `start` that approach `k` clusters. The caller records each result in `counts`.

    Only square roots and basic arithmetic are used, since they round identically on every processor.
    """
    offset, step = start, 1.0
    for _ in range(24):
        yield offset
        count = counts[offset]
        low = max((p for p, n_found in counts.items() if n_found and n_found > k), default=0.0)
        high = min((p for p, n_found in counts.items() if n_found and n_found < k), default=np.inf)
        if count is None:
            offset *= 0.93
        elif low > 0 and high < np.inf:
            if high < low * (1 + min(_BISECTION_RTOL, 0.5 / k)):
                return
            offset = _interpolate_offset(low, counts[low] or 0, high, counts[high] or 0, k)
        elif _has_plateaued(counts):
            return
        else:
            # The count is roughly a power law of the offset. Increase the step until k is bracketed.
            ratio = max(count, k) / min(count, k)
            step = max(min(ratio * sqrt(ratio), 30.0), min(step * sqrt(step), 30.0))
            offset = offset * step if count > k else offset / step
        if offset in counts:
            return


def _has_plateaued(counts: CountsByOffset) -> bool:
    """Return whether the last value in `counts` is constant over an offset ratio above `_PLATEAU_RATIO`."""
    *_, last = counts.values()
    offsets = [offset for offset, count in counts.items() if count == last]
    return last is not None and max(offsets) > _PLATEAU_RATIO * min(offsets)


def _interpolate_offset(low: float, low_count: int, high: float, high_count: int, k: int) -> float:
    """Interpolate the offset for `k` between `low` and `high` on a log scale, to the nearest eighth."""
    eighth = sqrt(sqrt(sqrt(high / low)))
    offset = low
    for _ in range(min(max(round(8 * (sqrt(low_count) - sqrt(k)) / (sqrt(low_count) - sqrt(high_count))), 2), 6)):
        offset *= eighth
    return offset
