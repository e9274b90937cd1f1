"""The backend protocol and the local backend. The Dask backend is in `dask_backend`."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from kmx.execution.messages import Batch, Result
from kmx.execution.process import WorkerPool
from kmx.records import Dataset
from kmx.system.memory import get_available_memory

_USABLE_MEMORY_FRACTION = 0.8

Event = tuple[Batch, Result | None] | str | BaseException
"""A batch's next result, or None after its last; a notice; or an exception that aborts the study."""


@dataclass(frozen=True)
class Capacity:
    """The resources that a study may use concurrently."""

    batch_count: int
    core_count: int
    memory_bytes: float


class Backend(Protocol):
    def get_capacity(self) -> Capacity: ...

    def submit_batch(self, dataset: Dataset, batch: Batch) -> None:
        """Start `batch` on `dataset`. Its events are posted from other threads."""

    def close(self) -> None:
        """Stop all running batches."""


def _count_cores() -> int:
    # joblib accounts for cgroup quotas as well as CPU affinity.
    from joblib import cpu_count

    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdigit() and int(limit) else cpu_count()


class LocalBackend:
    """Worker processes on this machine."""

    def __init__(self, jobs: int | None, post_event: Callable[[Event], None]) -> None:
        core_count = _count_cores()
        self._capacity = Capacity(jobs or core_count, core_count, _USABLE_MEMORY_FRACTION * get_available_memory())
        self._post_event = post_event
        self._pool = WorkerPool(post_event)
        self._threads = ThreadPoolExecutor(self._capacity.batch_count, thread_name_prefix="kmx-worker")

    def get_capacity(self) -> Capacity:
        return self._capacity

    def submit_batch(self, dataset: Dataset, batch: Batch) -> None:
        self._threads.submit(self._run_batch, dataset, batch)

    def _run_batch(self, dataset: Dataset, batch: Batch) -> None:
        try:
            for result in self._pool.run_batch(dataset, batch):
                self._post_event((batch, result))
            self._post_event((batch, None))
        except BaseException as error:
            self._post_event(error)

    def close(self) -> None:
        self._pool.cancel_batches()
        self._threads.shutdown(cancel_futures=True)
        self._pool.close_idle_workers()
