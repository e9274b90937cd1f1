"""The event loop that executes a study's runs."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue

from kmx.config.schema import format_callable
from kmx.errors import KmxError
from kmx.execution.backends import Backend, Event, LocalBackend
from kmx.execution.inputs import find_untracked_reason
from kmx.execution.log import OutputLog
from kmx.execution.messages import Batch, Result
from kmx.execution.run_tracker import COMMIT_INTERVAL_SECONDS, OutcomeCallback, RunTracker
from kmx.execution.schedule import Schedule
from kmx.records import Metric, Outcome, Run

# A study that finishes within this time is faster without starting a process on every core.
_RAMP_UP_SECONDS, _RAMP_UP_WORKER_COUNT = 2.0, 2


def execute_runs(
    runs: Sequence[Run],
    metrics: Sequence[Metric],
    *,
    store_path: Path | None,
    build_dependent_runs: Callable[[list[Outcome]], Sequence[Run]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    fail_fast: bool = False,
    time_limit: float | None = None,
    on_outcome: OutcomeCallback | None = None,
    on_notice: Callable[[str], None] | None = None,
    on_start: Callable[[], None] | None = None,
) -> list[Outcome]:
    """Fit and score the `runs` that are not stored, and return one outcome per run.

    Parameters
    ----------
    store_path : Path or None
        The SQLite file, in a directory held by `lock_output_directory`. With None, nothing is read or written.
    build_dependent_runs : callable or None
        Given the outcomes of `runs`, returns further runs, whose outcomes are appended to the result.
    jobs, scheduler, fail_fast
        As in `kmx.run`.
    fresh : bool
        Delete the stored fits of `runs` when the first new result arrives.
    time_limit : float or None
        The timeout in seconds for one fit, and for each call of a user-defined metric, excluding compilation.
    on_outcome, on_notice : callable or None
        Called in the caller's thread: with each run, its outcome and whether its fit came from the store; and
        once with each distinct notice.
    on_start : callable or None
        Called once in the caller's thread, while the first workers start; never if all runs are stored.
    """
    if jobs is not None and jobs < 1:
        raise KmxError(f"jobs must be at least 1; got {jobs}.", "Omit it to use every core.")
    events: SimpleQueue[Event] = SimpleQueue()
    with ExitStack() as stack:

        @cache
        def get_backend() -> Backend:
            if scheduler is None:
                return stack.enter_context(closing(LocalBackend(jobs, events.put)))
            from kmx.execution.dask_backend import DaskBackend

            return stack.enter_context(closing(DaskBackend(scheduler, jobs, events.put)))

        if fresh:
            # Connect first, so that an unreachable cluster leaves the store intact.
            get_backend()
        tracker = stack.enter_context(closing(RunTracker(runs, metrics, time_limit, on_outcome)))
        schedule = Schedule(tracker.load_stored_runs(store_path, fresh=fresh), time_limit, is_timed=tracker.is_timed)
        log = OutputLog(store_path.with_name("output.log")) if store_path else None
        loop = _EventLoop(tracker, schedule, log, cache(on_notice or (lambda _: None)), scheduler is not None)
        loop.on_start = on_start
        if jobs is None and scheduler is None:
            loop.ramp_up_end_time = time.monotonic() + _RAMP_UP_SECONDS
        if loop.schedule:
            loop.run_until_complete(get_backend(), events, fail_fast=fail_fast)
        if build_dependent_runs:
            groups = tracker.add_runs(build_dependent_runs, fresh=fresh)
            loop.schedule = Schedule(groups, time_limit, is_timed=tracker.is_timed)
            if loop.schedule:
                loop.run_until_complete(get_backend(), events, fail_fast=fail_fast)
        return tracker.finalize_outcomes("Not run, because an earlier run failed under --fail-fast.")


@dataclass
class _EventLoop:
    """Submits the batches of `schedule` to a backend, and passes their results to `tracker`."""

    tracker: RunTracker
    schedule: Schedule
    log: OutputLog | None
    on_notice: Callable[[str], None]
    is_remote: bool
    on_start: Callable[[], None] | None = None
    ramp_up_end_time: float = 0.0
    has_failure: bool = False
    is_concurrent: bool = False

    def run_until_complete(self, backend: Backend, events: SimpleQueue[Event], *, fail_fast: bool) -> None:
        while self.schedule and not (fail_fast and self.has_failure):
            capacity = backend.get_capacity()
            max_batches = _RAMP_UP_WORKER_COUNT if time.monotonic() < self.ramp_up_end_time else capacity.batch_count
            self.is_concurrent |= capacity.batch_count > 1
            for run, batch in self.schedule.start_batches(capacity, max_batches):
                backend.submit_batch(run.dataset, batch)
            if on_start := self.on_start:
                self.on_start = None
                on_start()
            self.tracker.commit_if_due()
            with suppress(Empty):
                self._handle_event(events.get(timeout=COMMIT_INTERVAL_SECONDS))

    def _handle_event(self, event: Event) -> None:
        match event:
            case BaseException():
                raise event
            case str():
                # A worker is compiling, so the study will outlast the ramp-up.
                self.ramp_up_end_time = 0
                self.on_notice(event)
            case (Batch() as batch, Result() as result):
                self._handle_result(batch, result)
            case (Batch() as batch, None):
                self.schedule.finish_batch(batch)

    def _handle_result(self, batch: Batch, result: Result) -> None:
        group, task = self.schedule.record_result(batch, result)
        if result.is_out_of_memory and self.is_concurrent and batch.memory_bytes < math.inf:
            self.schedule.queue_exclusive_retry(group, task)
            return
        changed_inputs = self.tracker.record_inputs(group, task, result)
        if changed_inputs and self.is_remote:
            remedy = "Install the same kmx, libraries and files here and on every worker."
            raise KmxError(f"A Dask worker has another version of {', '.join(changed_inputs[:5])}.", remedy)
        if changed_inputs:
            self.on_notice(f"{changed_inputs[0]} changed during the study, so later runs are not stored.")
        for reference, inputs in zip(task.list_references(batch.method), result.inputs, strict=False):
            if reference and (reason := find_untracked_reason(inputs)):
                self.on_notice(
                    f"{format_callable(reference.use)} {reason}, so kmx cannot identify all that it reads and will "
                    "recompute it each time. To allow reuse, list those files in its `input_files` attribute."
                )
        for name in result.failed_metrics:
            self.on_notice(f"The metric '{name}' failed: {result.outcome.scores[name]}")
        if result.output and self.log:
            self.log.append_output(group.run, task.seed, result.output)
            self.on_notice(f"The runs' output, warnings and tracebacks are in {self.log.path}.")
        self.has_failure |= result.outcome.status == "failed"
        self.tracker.record_result(group, task, result, persist=not changed_inputs)
