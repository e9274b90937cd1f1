"""Preference adaptation: reaching `n_clusters` in one run by adjusting the preference offset between iterations.

With large clusters a cold start is expensive: the full offset causes an oscillation in which every row is an
exemplar and no pair can be pruned. Converged messages follow a slowly changing offset far more cheaply.
"""

from dataclasses import replace

import numpy as np

from kmx.algorithms._ap.problem import Preference
from kmx.algorithms._ap.runs import Run, RunHistory

# During warm-up the offset grows geometrically to a fraction of the estimate, which should give too many clusters.
_WARMUP_GROWTH, _WARMUP_FRACTION, _MIN_INITIAL_FRACTION = 1.1, 0.7, 1e-6
# Then, while the cluster count is stable, it changes by this fraction per iteration and unit of count error.
_STEP_FRACTION, _MAX_STEPS, _STABLE_ITERATIONS = 0.003, 3, 6
_MAX_ADAPTIVE_ITERATIONS, _MAX_ITERATIONS = 1000, 1500


def run_with_adaptive_preference(
    runs: RunHistory, k: int, max_preference: Preference, initial_offset: float, estimate: float
) -> Run:
    """Run at `max_preference - offset`, adapting the offset from `initial_offset` until there are `k` clusters."""
    messages, schedule = runs.messages, replace(runs.schedule, max_iter=_MAX_ITERATIONS)
    n, window, warmup_target = messages.n, schedule.compute_window(), _WARMUP_FRACTION * estimate
    offset = min(warmup_target, max(initial_offset, _MIN_INITIAL_FRACTION * warmup_target))
    messages.reset_messages(np.full(n, max_preference - offset), schedule.compute_dampings())
    is_warming_up = True
    for n_iter in range(1, _MAX_ADAPTIVE_ITERATIONS):
        messages.set_preferences(np.full(n, max_preference - offset))
        messages.iterate_until(n_iter, _MAX_ITERATIONS)
        counts = messages.state.counts[:n_iter]
        count, is_warming_up = int(counts[-1]), is_warming_up and offset < warmup_target
        if is_warming_up:
            offset = min(warmup_target, offset * _WARMUP_GROWTH)
        elif n_iter >= window and (counts[-window:] == k).all():
            break
        elif count and (counts[-_STABLE_ITERATIONS:] == count).all():
            factor = 1 + _STEP_FRACTION * min(abs(count - k), _MAX_STEPS)
            offset = offset * factor if count > k else offset / factor
    return runs.run_once(max_preference - offset, schedule, is_resumed=True)
