"""Message-passing runs: their damping schedules, stopping criteria and diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from kmx.algorithms._ap.labels import repair_exemplars
from kmx.algorithms._ap.messages import MessagePasser, PassingResult
from kmx.algorithms._ap.problem import Preference, Problem
from kmx.records import Curve, Diagnostics, Floats, Ints

DEFAULT_DAMPING = 0.9
_FALLBACK_DAMPINGS = (0.7, 0.9, 0.95, 0.98)
_MAX_CANDIDATES = 16


@dataclass(frozen=True)
class Schedule:
    """The damping and stopping criteria of a run. None selects the automatic value."""

    damping: float | Callable[[int], Floats]
    """A constant, or a function from `max_iter` to the damping at each iteration."""
    is_user_damping: bool
    """Whether the user set `damping` explicitly."""
    convergence_iter: int | None
    max_iter: int | None
    min_damping: float = 0.0
    """The lower bound on the damping, set after a run with less damping has failed."""

    def compute_dampings(self) -> Floats:
        """Return the damping at each iteration up to `max_iter`."""
        max_iter = self.max_iter or max(round(100 * self._time_constant), 10 * (self.convergence_iter or 0))
        values = self.damping(max_iter) if callable(self.damping) else np.full(max_iter, self.damping)
        return np.maximum(values, self.min_damping)

    def compute_window(self) -> int:
        """Return the number of iterations for which the exemplars must be stable."""
        automatic = min(10 * self._time_constant, max(3 * self._time_constant, self.compute_dampings().size / 4))
        return int(self.convergence_iter or round(automatic))

    def build_fallbacks(self) -> list[Schedule]:
        """Return the schedules with higher damping to try, in order, if this one fails."""
        current = 0.5 if callable(self.damping) else self.damping
        return [replace(self, min_damping=min_damping) for min_damping in _FALLBACK_DAMPINGS if min_damping > current]

    @property
    def _time_constant(self) -> float:
        """The time constant of the damped messages in iterations, at no less than the default damping."""
        return 1 / (1 - max(self.min_damping, DEFAULT_DAMPING, 0.0 if callable(self.damping) else self.damping))


@dataclass(frozen=True)
class Run:
    """One run at one preference and schedule."""

    passing: PassingResult
    exemplars: Ints
    preference: Preference
    schedule: Schedule


class RunHistory:
    """All the runs of one fit, which share their neighbor lists."""

    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        self.problem, self.schedule = problem, schedule
        self.completed: list[Run] = []
        self.messages = MessagePasser(problem.similarities)
        self.messages.require_memory(schedule.compute_dampings())

    def run_once(self, preference: Preference, schedule: Schedule, *, is_resumed: bool = False) -> Run:
        """Run at `preference` under `schedule` and record the result. With `is_resumed`, keep the current messages."""
        similarities, verify = self.problem.similarities, schedule.convergence_iter is None
        preferences = np.full(similarities.n, preference)
        passing = self.messages.pass_messages(
            preferences, schedule.compute_dampings(), schedule.compute_window(), verify=verify, is_resumed=is_resumed
        )
        exemplars = repair_exemplars(similarities, passing.exemplars, preferences, self.problem.first_duplicates)
        self.completed.append(Run(passing, exemplars, preference, schedule))
        return self.completed[-1]

    def run_until_converged(self, preference: Preference, *, may_raise_damping: bool) -> Run:
        """Return the first run at `preference` that converges as the damping is raised, or else the initial run."""
        is_textbook = self.schedule.is_user_damping and self.schedule.convergence_iter is not None
        clipped = preference if is_textbook else self._clip_preference(preference)
        for schedule in [self.schedule, *self.schedule.build_fallbacks()] if may_raise_damping else [self.schedule]:
            run = self.run_once(clipped, schedule)
            if run.passing.converged:
                return replace(run, preference=preference)
        return replace(self.completed[0], preference=preference)

    def _clip_preference(self, preference: Preference) -> Preference:
        """Clip `preference` from below where one cluster is already optimal, since lower values only oscillate."""
        similarities, max_preference = self.problem.similarities, np.max(preference)
        candidates = np.flatnonzero(np.full(similarities.n, preference) == max_preference)
        candidates = candidates[:: ceil(candidates.size / _MAX_CANDIDATES)]
        block = similarities.compute_block(
            np.arange(similarities.n), similarities.select_columns(candidates), weighted=True
        )
        block[candidates, np.arange(candidates.size)] = 0.0
        total = block.sum(axis=0).max()
        if total == -np.inf or similarities.n == 1:
            return preference
        # An additional exemplar cannot save more than the total cost of the single cluster.
        max_similarity = similarities.compute_max()
        cost = (similarities.n - 1) * max_similarity - total
        min_preference = max_similarity - 1.25 * cost
        is_too_low = cost > 0 and max_preference < min_preference
        return preference - max_preference + min_preference if is_too_low else preference

    def get_diagnostics(self, run: Run) -> Diagnostics:
        """Return the diagnostics of the selected `run`, with iteration totals over all runs."""
        passing, notes = run.passing, []
        damping, is_raised = float(passing.dampings[-1]), run.schedule.min_damping > 0
        if is_raised:
            notes.append(f"The damping was raised to {damping:g}, since lower damping gave no result.")
        if not passing.converged:
            is_automatic = self.schedule.max_iter is None and not self.schedule.is_user_damping
            remedy = (
                "Many equal distances can cause this: try another cluster count or preference, or k-means."
                if is_automatic
                else "Raise max_iter or the damping, or leave both unset."
            )
            notes.append(
                f"The exemplars were not stable after {passing.counts.size} iterations, so the labels "
                f"are unreliable. {remedy}"
            )
        if passing.converged and passing.n_perturbed:
            notes.append(f"Preferences were perturbed slightly to stabilize oscillating rows ({passing.n_perturbed}).")
        if passing.stopped_early:
            notes.append("The run stopped while the messages favored better exemplars. Leave convergence_iter unset.")
        facts = {
            "preference": float(np.mean(run.preference)),
            "damping": damping,
            "damping_raised": float(is_raised),
            "settled_iteration": float(passing.last_change),
            "total_iterations": float(sum(other.passing.counts.size for other in self.completed)),
            "search_runs": float(len(self.completed)),
        }
        iterations = np.arange(1.0, passing.counts.size + 1).tolist()
        settled = float(passing.last_change) if passing.converged else None
        curves = {
            "exemplars": Curve("iteration", "exemplars", iterations, passing.counts.tolist(), settled),
            "damping": Curve("iteration", "damping", iterations, passing.dampings.tolist()),
        }
        return Diagnostics(facts, curves, tuple(notes))
