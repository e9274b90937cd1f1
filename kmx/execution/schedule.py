"""Scheduling: the size and thread count of the next batch, and whether it fits in memory."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from kmx.execution.backends import Capacity
from kmx.execution.messages import Batch, Result, Task
from kmx.fitting import Method, is_builtin
from kmx.records import CallableReference, Run

_TARGET_BATCH_SECONDS = 0.25
_MAX_BATCH_SIZE = 200
_WORKER_BASE_BYTES = 250e6
_MEMORY_SAFETY_FACTOR = 1.25
# Until a run is measured, assume the common worst case: affinity propagation, by scikit-learn or by kmx.
_EXTERNAL_BYTES_PER_PAIR, _BUILTIN_BYTES_PER_PAIR = 48, 2


@dataclass(eq=False)
class RunGroup:
    """The runs that differ only in their seed."""

    key: str
    run: Run
    run_indices: dict[int, list[int]] = field(default_factory=dict)
    """For each unresolved seed, the indices of its runs in the study."""
    tasks: deque[Task] = field(default_factory=deque)
    run_seconds: float = math.inf


@dataclass
class _RunningBatch:
    group: RunGroup
    result_count: int = 0


class Schedule:
    """The pending and running tasks. The groups of each algorithm start in the study's order."""

    def __init__(self, groups: list[RunGroup], time_limit: float | None, *, is_timed: bool = False) -> None:
        self._pending: dict[str, deque[RunGroup]] = {}
        for group in groups:
            if group.tasks:
                self._pending.setdefault(group.run.code.use, deque()).append(group)
        self._last_finished_algorithm = ""
        self._retries: deque[tuple[RunGroup, Task]] = deque()
        self._running: dict[Batch, _RunningBatch] = {}
        self._peak_bytes: defaultdict[CallableReference, dict[tuple[int, int], int]] = defaultdict(dict)
        """For each algorithm, the measured peak memory by row count and value count."""
        self._time_limit, self._is_timed = time_limit, is_timed

    def __bool__(self) -> bool:
        return bool(self._pending or self._retries or self._running)

    def start_batches(self, capacity: Capacity, max_batches: int) -> Iterator[tuple[Run, Batch]]:
        """Yield the batches that fit within `capacity` and `max_batches`. One that exceeds the memory runs alone."""
        while (self._retries or self._pending) and len(self._running) < min(capacity.batch_count, max_batches):
            group = self._retries[0][0] if self._retries else self._choose_group()
            memory = math.inf if self._retries else self._estimate_memory(group.run)
            if self._running and memory + sum(batch.memory_bytes for batch in self._running) > capacity.memory_bytes:
                return
            pending = islice(chain.from_iterable(self._pending.values()), capacity.batch_count)
            run_count = len(self._running) + sum(len(other.tasks) for other in pending)
            # Fit times are comparable only if the last runs get no more threads than the others.
            concurrency = capacity.batch_count if self._is_timed else min(capacity.batch_count, run_count)
            if math.isfinite(capacity.memory_bytes) and not self._is_timed:
                concurrency = min(concurrency, int(capacity.memory_bytes // memory))
            tasks = [self._retries.popleft()[1]] if self._retries else self._pop_tasks(group)
            method, thread_count = Method.from_run(group.run), max(1, capacity.core_count // max(1, concurrency))
            is_second_batch = len(self._running) == 1
            batch = Batch(method, tasks, self._time_limit, self._is_timed, memory, thread_count, is_second_batch)
            self._running[batch] = _RunningBatch(group)
            yield group.run, batch

    def _choose_group(self) -> RunGroup:
        """Prefer an idle algorithm, then the one that just finished, so that workers compile different kernels."""
        running = Counter(batch.method.code.use for batch in self._running)
        # Adjacent algorithms in a config often share kernels, so workers start from opposite ends.
        names = reversed(self._pending) if len(running) % 2 else iter(self._pending)
        return self._pending[min(names, key=lambda name: (running[name], name != self._last_finished_algorithm))][0]

    def _pop_tasks(self, group: RunGroup) -> list[Task]:
        size = min(len(group.tasks), _MAX_BATCH_SIZE, max(1, int(_TARGET_BATCH_SECONDS / group.run_seconds)))
        if size == len(group.tasks):
            (queue := self._pending[group.run.code.use]).popleft()
            if not queue:
                del self._pending[group.run.code.use]
        return [group.tasks.popleft() for _ in range(size)]

    def _estimate_memory(self, run: Run) -> float:
        """Estimate the peak bytes of `run`, extrapolating from measured runs of its algorithm if there are any."""
        n_rows, size = run.dataset.n_rows, run.dataset.X.size
        min_bytes = _WORKER_BASE_BYTES + 8 * size
        peaks = self._peak_bytes[run.code]
        if peak := peaks.get((n_rows, size)):
            return max(min_bytes, _MEMORY_SAFETY_FACTOR * peak)
        pair_bytes = _BUILTIN_BYTES_PER_PAIR if is_builtin(run.code) else _EXTERNAL_BYTES_PER_PAIR
        bounds = [_MEMORY_SAFETY_FACTOR * peak * max(1, (n_rows / n) ** 2, size / s) for (n, s), peak in peaks.items()]
        return max(min_bytes, min([min_bytes + 32 * size + pair_bytes * n_rows**2, *bounds]))

    def record_result(self, batch: Batch, result: Result) -> tuple[RunGroup, Task]:
        """Update the time and memory estimates from the next `result` of `batch`, and return its group and task."""
        running = self._running[batch]
        group, task = running.group, batch.tasks[running.result_count]
        running.result_count += 1
        has_succeeded = result.outcome.status == "ok"
        group.run_seconds = max(result.busy_seconds, 1e-6) if has_succeeded else math.inf
        if not task.stored_fit and (has_succeeded or result.is_out_of_memory):
            dataset = group.run.dataset
            peaks, shape = self._peak_bytes[group.run.code], (dataset.n_rows, dataset.X.size or 1)
            peaks[shape] = max(peaks.get(shape, 1), result.peak_bytes)
        return group, task

    def finish_batch(self, batch: Batch) -> None:
        del self._running[batch]
        self._last_finished_algorithm = batch.method.code.use

    def queue_exclusive_retry(self, group: RunGroup, task: Task) -> None:
        """Run `task` of `group` again, with no concurrent batch."""
        self._retries.append((group, task))
