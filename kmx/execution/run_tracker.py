"""Tracking which runs of a study have an outcome, from the store or from a worker."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kmx.execution.keys import CacheKeys
from kmx.execution.messages import Result, Task
from kmx.execution.schedule import RunGroup
from kmx.execution.store import ANY_SEED, Entry, Store
from kmx.fitting import Method
from kmx.fitting.scoring import get_reported_score
from kmx.records import CallableReference, Metric, Outcome, Run

OutcomeCallback = Callable[[Run, Outcome, bool], None]

# A commit waits for the disk, so the results of this interval share one.
COMMIT_INTERVAL_SECONDS = 0.1
# This key among a fit's stored scores marks a fit that had its own seed and a warm-up.
_TIMED_MARKER = "timed"


class RunTracker:
    """The outcomes of a study. Each is stored before `on_outcome` reports it."""

    def __init__(
        self,
        runs: Sequence[Run],
        metrics: Sequence[Metric],
        time_limit: float | None,
        on_outcome: OutcomeCallback | None,
    ) -> None:
        self._runs, self._metrics, self._time_limit, self._on_outcome = list(runs), metrics, time_limit, on_outcome
        self._computed_metrics = tuple(metric for metric in metrics if metric.function is not None)
        self.is_timed = any(metric.name == "seconds" and metric.function is None for metric in metrics)
        self._outcomes: list[Outcome | None] = [None] * len(runs)
        self._store: Store | None = None
        self._unsaved_fits: list[tuple[str, int, Outcome]] = []
        self._unsaved_references: set[CallableReference | None] = set()
        self._unreported: list[tuple[int, Outcome, bool]] = []
        self._last_commit_time = 0.0
        self._indices_by_entry: dict[Entry, list[int]] = {}
        self._keys_to_delete: list[str] = []

    def load_stored_runs(self, store_path: Path | None, *, fresh: bool) -> list[RunGroup]:
        """Resolve the runs stored at `store_path` unless `fresh`, and return the groups with their remaining tasks."""
        if store_path:
            self._store = Store.open_or_recreate(store_path) if fresh else Store(store_path)
        self._keys = CacheKeys(self._store.load_inputs) if self._store else CacheKeys()
        self._score_keys = {m.name: self._keys.compute_score_key(m, self._time_limit) for m in self._computed_metrics}
        groups = self._resolve_stored_runs(0, fresh=fresh)
        # Entries must match runs.csv, so an interrupted study keeps those of the last completed one.
        if self._store and not self._store.load_entries():
            self._save_entries(range(len(self._runs)))
        self._commit_outcomes()
        return groups

    def add_runs(self, build_runs: Callable[[list[Outcome]], Sequence[Run]], *, fresh: bool) -> list[RunGroup]:
        """Append the runs that `build_runs` derives from the outcomes so far, and return their groups."""
        self._commit_outcomes()
        first_index, runs = len(self._runs), build_runs([outcome or Outcome("skipped") for outcome in self._outcomes])
        self._runs += runs
        self._outcomes += [None] * len(runs)
        return self._resolve_stored_runs(first_index, fresh=fresh)

    def _resolve_stored_runs(self, first_index: int, *, fresh: bool) -> list[RunGroup]:
        """Group the runs from `first_index` on, resolve those that are stored, and plan tasks for the others."""
        # With `fresh`, the fits under an earlier run's key are already new.
        earlier_keys = {key for *_, key in self._indices_by_entry}
        groups = self._group_runs(first_index)
        for group in groups:
            is_stale = fresh and group.key not in earlier_keys
            stored = self._store.load_fits(group.key, group.run_indices) if self._store and not is_stale else {}
            self._plan_tasks(group, {seed: fit for seed, fit in stored.items() if self._is_reusable(fit)})
            self._keys_to_delete += [group.key] * is_stale
        return groups

    def _group_runs(self, first_index: int) -> list[RunGroup]:
        groups: dict[str, RunGroup] = {}
        previous_identity = None
        for index, run in enumerate(self._runs[first_index:], first_index):
            if run.skip_reason:
                self._unreported.append((index, Outcome("skipped", run.skip_reason), False))
                continue
            identity = (run.dataset, run.code, id(run.params), id(run.steps))
            if identity != previous_identity:
                key, previous_identity = self._keys.compute_fit_key(Method.from_run(run), run.dataset), identity
            self._indices_by_entry.setdefault((run.dataset.name, run.algorithm, run.params_text, key), []).append(index)
            groups.setdefault(key, RunGroup(key, run)).run_indices.setdefault(run.seed, []).append(index)
        return list(groups.values())

    def _is_reusable(self, fit: Outcome) -> bool:
        exceeds_time_limit = self._time_limit is not None and (fit.seconds or 0) > self._time_limit
        return not exceeds_time_limit and (_TIMED_MARKER in fit.scores or not self.is_timed)

    def _plan_tasks(self, group: RunGroup, stored_fits: dict[int, Outcome]) -> None:
        """Add a task to `group` for each seed whose fit or scores are missing from `stored_fits`."""
        if not self.is_timed and not Method.from_run(group.run).uses_seed(group.run.dataset.n_rows):
            group.run_indices = {ANY_SEED: [index for indices in group.run_indices.values() for index in indices]}
            if stored_fits and ANY_SEED not in stored_fits:
                # A timed study stored the fit under its own seed.
                stored_fits = {ANY_SEED: stored_fits[min(stored_fits)]}
                self._unsaved_fits.append((group.key, ANY_SEED, stored_fits[ANY_SEED]))
        for seed in list(group.run_indices):
            if (fit := stored_fits.get(seed)) is None:
                group.tasks.append(Task(seed, self._computed_metrics))
            elif missing := [m for m in self._computed_metrics if self._score_keys[m.name] not in fit.scores]:
                group.tasks.append(Task(seed, tuple(missing), fit))
            else:
                self._resolve_runs(group, seed, fit, from_store=True)

    def record_inputs(self, group: RunGroup, task: Task, result: Result) -> list[str]:
        """Record the inputs in `result`, and return those whose digests differ in this process."""
        references = task.list_references(Method.from_run(group.run))
        self._unsaved_references.update(references)
        pairs = zip(references, result.inputs, strict=False)
        return sorted({name for reference, inputs in pairs for name in self._keys.merge_inputs(reference, inputs)})

    def record_result(self, group: RunGroup, task: Task, result: Result, *, persist: bool) -> None:
        """Resolve `task` with `result`, and store it if `persist`. Failures are not stored, so a rerun retries them."""
        outcome = result.outcome
        if self._store and self._keys_to_delete:
            self._store.delete_fits(self._keys_to_delete)
            self._keys_to_delete = []
        if outcome.status == "ok":
            previous = task.stored_fit.scores if task.stored_fit else {_TIMED_MARKER: 1} if self.is_timed else {}
            scores = {**previous, **{self._score_keys[name]: value for name, value in outcome.scores.items()}}
            outcome = replace(outcome, scores=scores)
            if self._store and persist:
                failed_keys = {self._score_keys[name] for name in result.failed_metrics}
                valid_scores = {key: value for key, value in scores.items() if key not in failed_keys}
                self._unsaved_fits.append((group.key, task.seed, replace(outcome, scores=valid_scores)))
        self._resolve_runs(group, task.seed, outcome, from_store=task.stored_fit is not None)

    def _resolve_runs(self, group: RunGroup, seed: int, outcome: Outcome, *, from_store: bool) -> None:
        """Queue `outcome`, with its scores keyed by metric name, for every run of `group` that has `seed`."""
        if outcome.status == "ok":
            scores = {
                metric.name: get_reported_score(metric.name, outcome)
                if metric.function is None
                else outcome.scores[self._score_keys[metric.name]]
                for metric in self._metrics
            }
            # Equivalent to `replace`, which would be the slowest step of a rerun.
            fields: dict[str, Any] = {**vars(outcome), "scores": scores}
            outcome = Outcome(**fields)
        self._unreported += [(index, outcome, from_store) for index in group.run_indices.pop(seed)]

    def commit_if_due(self) -> None:
        if self._unreported and time.monotonic() - self._last_commit_time >= COMMIT_INTERVAL_SECONDS:
            self._commit_outcomes()

    def _commit_outcomes(self) -> None:
        self._save_fits()
        queued, self._unreported = self._unreported, []
        for index, outcome, from_store in queued:
            self._outcomes[index] = outcome
            if self._on_outcome:
                self._on_outcome(self._runs[index], outcome, from_store)

    def _save_fits(self) -> None:
        if self._store and self._unsaved_fits:
            self._store.save_fits(self._unsaved_fits, map(self._keys.get_code_version, self._unsaved_references))
            self._unsaved_fits, self._unsaved_references = [], set()
            self._last_commit_time = time.monotonic()

    def close(self) -> None:
        """Save the pending fits, also after Ctrl-C, and close the store."""
        if self._store:
            try:
                self._save_fits()
            finally:
                self._store.close()

    def _save_entries(self, run_indices: Container[int]) -> None:
        """Index the runs at `run_indices` by name, for `load_fit`."""
        if self._store:
            seeds = {
                entry: [self._runs[index].seed for index in indices if index in run_indices]
                for entry, indices in self._indices_by_entry.items()
            }
            self._store.save_entries(seeds)

    def finalize_outcomes(self, skip_reason: str) -> list[Outcome]:
        """Return one outcome per run. Unresolved runs are skipped with `skip_reason`."""
        self._commit_outcomes()
        skipped = Outcome("skipped", skip_reason)
        self._unreported = [(index, skipped, False) for index, outcome in enumerate(self._outcomes) if outcome is None]
        self._commit_outcomes()
        outcomes = [outcome or skipped for outcome in self._outcomes]
        self._save_entries({index for index, outcome in enumerate(outcomes) if outcome.status == "ok"})
        return outcomes
