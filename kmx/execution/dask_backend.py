"""Running batches on a dask.distributed cluster.

Each task passes its batch to a child process of the Dask worker, as the local backend does. A crash or a timeout
then leaves the cluster intact and gives the same message. Data and user source files are sent with the tasks.
"""

import logging
import math
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kmx.errors import KmxError
from kmx.execution.backends import Capacity, Event
from kmx.execution.messages import Batch, Result
from kmx.execution.process import WorkerPool
from kmx.records import Dataset, Outcome
from kmx.system.memory import get_available_memory

try:
    import distributed
except ImportError as error:
    raise KmxError("--scheduler needs Dask.", "Install it with: pip install distributed") from error

_CONNECT_TIMEOUT_SECONDS = 10
_CAPACITY_REFRESH_SECONDS = 1.0
_IDLE_TIMEOUT_SECONDS = 10.0
# A larger data set is sent once, as a task of its own.
_MAX_INLINE_BYTES = 100_000
_VERSION_MISMATCH_REMEDY = "Install the same kmx and libraries here, on the scheduler and on every worker."


class _Host:
    """The state of one study on one Dask worker: its child processes and their memory reservations."""

    def __init__(self, memory_limit: float) -> None:
        self.pool = WorkerPool()
        self.task_count, self.last_used_time = 0, 0.0
        self._memory_limit = memory_limit
        self._reservations: list[float] = []
        self._condition = threading.Condition()

    @contextmanager
    def reserve_memory(self, memory: float) -> Iterator[None]:
        """Wait until `memory` bytes are unreserved: Dask's memory limit does not count child processes."""
        with self._condition:
            self._condition.wait_for(
                lambda: not self._reservations or sum(self._reservations) + memory <= self._memory_limit
            )
            self._reservations.append(memory)
        try:
            yield
        finally:
            with self._condition:
                self._reservations.remove(memory)
                self._condition.notify_all()


_hosts: dict[str, _Host] = {}
_hosts_lock = threading.Lock()


@contextmanager
def _acquire_host(study_id: str, memory_limit: float) -> Iterator[_Host]:
    with _hosts_lock:
        if study_id not in _hosts:
            _hosts[study_id] = _Host(memory_limit)
            threading.Thread(target=_close_host_when_idle, args=(study_id,), daemon=True).start()
        host = _hosts[study_id]
        host.task_count += 1
    try:
        yield host
    finally:
        with _hosts_lock:
            host.task_count, host.last_used_time = host.task_count - 1, time.monotonic()


def _close_host_when_idle(study_id: str) -> None:
    """Close the host of `study_id` after an idle timeout, because a killed client sends no shutdown request."""
    while True:
        time.sleep(1)
        with _hosts_lock:
            host = _hosts[study_id]
            if not host.task_count and time.monotonic() - host.last_used_time > _IDLE_TIMEOUT_SECONDS:
                del _hosts[study_id]
                break
    host.pool.close_idle_workers()


_cancelled_task_ids: set[str] = set()


class _CancellationPlugin(distributed.WorkerPlugin):
    """Records cancelled tasks. Dask cannot interrupt a running task, but notifies its plugins."""

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if start == "executing" and finish in ("released", "cancelled") and str(key).startswith("kmx-"):
            _cancelled_task_ids.add(key.rpartition("-")[2])


def _run_batch(study_id: str, task_id: str, memory_limit: float, pickled_dataset: bytes, pickled_batch: bytes) -> bytes:
    """Run `pickled_batch` as a Dask task. Arguments and result are bytes, so that Dask does not traverse them."""
    dataset, batch = pickle.loads(pickled_dataset), pickle.loads(pickled_batch)
    with (
        _acquire_host(study_id, memory_limit or get_available_memory()) as host,
        host.reserve_memory(batch.memory_bytes),
    ):
        results = [*host.pool.run_batch(dataset, batch, lambda: task_id in _cancelled_task_ids)]
    _cancelled_task_ids.discard(task_id)
    if len(results) < len(batch.tasks):
        # The scheduler may have resumed the cancelled task.
        raise distributed.Reschedule
    return pickle.dumps(results)


class DaskBackend:
    """An existing cluster, which is left running."""

    def __init__(self, address: str, jobs: int | None, post_event: Callable[[Event], None]) -> None:
        self._address, self._jobs, self._post_event = address, jobs, post_event
        self._study_id = uuid.uuid4().hex
        self._datasets: dict[str, Any] = {}
        self._submitted_count = 0
        self._thread_counts: list[int] = []
        self._memory_limit, self._last_refresh_time = 0, -math.inf
        self._finished: SimpleQueue[tuple[Batch, Any] | None] = SimpleQueue()
        self._exit_stack = ExitStack()
        log = logging.getLogger("distributed")
        self._exit_stack.callback(log.setLevel, log.level)
        # kmx reports these failures itself, without tracebacks.
        log.setLevel(logging.CRITICAL + 1)
        self._exit_stack.enter_context(warnings.catch_warnings(action="ignore"))
        endpoint = {"scheduler_file" if address.endswith(".json") else "address": address}
        try:
            if "scheduler_file" in endpoint:
                # Dask would wait for it indefinitely.
                Path(address).stat()
            client = distributed.Client(**endpoint, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            self._exit_stack.close()
            remedy = "Pass the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            raise KmxError(f"Cannot reach a Dask scheduler at '{address}'.", remedy) from error
        self._client: Any = client
        self._exit_stack.callback(client.close)
        try:
            client.register_plugin(_CancellationPlugin(), name="kmx")
        except Exception as error:
            self._exit_stack.close()
            raise KmxError(f"The cluster cannot run kmx: {error}", _VERSION_MISMATCH_REMEDY) from error
        # A daemon thread, because one that waits for a result would otherwise block the exit after Ctrl-C.
        threading.Thread(target=self._collect_results, daemon=True).start()
        self._exit_stack.callback(self._finished.put, None)

    def _build_disconnect_error(self) -> KmxError:
        remedy = "Finished runs are stored: run again, with or without --scheduler."
        return KmxError(f"Lost the Dask scheduler at '{self._address}'.", remedy)

    def get_capacity(self) -> Capacity:
        if time.monotonic() - self._last_refresh_time > _CAPACITY_REFRESH_SECONDS:
            if self._client.status != "running":
                raise self._build_disconnect_error()
            try:
                self._thread_counts = list(self._client.nthreads().values())
                workers = self._client.scheduler_info()["workers"].values()
                self._memory_limit = min((worker["memory_limit"] or 0 for worker in workers), default=0)
            except OSError as error:
                raise self._build_disconnect_error() from error
            self._last_refresh_time = time.monotonic()
            if not self._thread_counts:
                self._post_event("The cluster has no workers yet. Waiting for one.")
        # Two batches per thread keep the workers busy, and make an adaptive cluster scale up.
        batch_count = self._jobs or 2 * max(1, sum(self._thread_counts))
        return Capacity(batch_count, sum(self._thread_counts), math.inf)

    def submit_batch(self, dataset: Dataset, batch: Batch) -> None:
        if dataset.digest not in self._datasets:
            pickled = pickle.dumps(dataset, protocol=5)
            # Unlike scattered data, a task's result is recomputed when its worker dies.
            is_large = len(pickled) > _MAX_INLINE_BYTES
            key = f"kmx-data-{uuid.uuid4().hex}"
            self._datasets[dataset.digest] = self._submit_task(key, bytes, pickled) if is_large else pickled
        task_id = uuid.uuid4().hex
        remote_batch = replace(batch, thread_count=min(batch.thread_count, *self._thread_counts or [1]))
        arguments = (self._memory_limit, self._datasets[dataset.digest], pickle.dumps(remote_batch, protocol=5))
        future = self._submit_task(f"kmx-runs-{task_id}", _run_batch, self._study_id, task_id, *arguments)
        future.add_done_callback(lambda done: self._finished.put((batch, done)))

    def _submit_task(self, key: str, function: Callable[..., bytes], *arguments: object) -> Any:
        if self._client.status != "running":
            raise self._build_disconnect_error()
        self._submitted_count += 1
        # The priority preserves the study's order, so that later batches do not starve earlier ones.
        return self._client.submit(function, *arguments, key=key, priority=1 / self._submitted_count)

    def _collect_results(self) -> None:
        for batch, future in iter(self._finished.get, None):
            try:
                for result in [*self._unpack_results(batch, future), None]:
                    self._post_event((batch, result))
            except KmxError as error:
                self._post_event(error)

    def _unpack_results(self, batch: Batch, future: Any) -> list[Result]:
        try:
            return pickle.loads(future.result())
        except distributed.KilledWorker:
            failure = Outcome("failed", "Several Dask workers died during this run.")
            return [Result(failure, is_out_of_memory=True)] * len(batch.tasks)
        except BaseException as error:
            if future.cancelled() or self._client.status != "running":
                raise self._build_disconnect_error() from error
            raise KmxError(f"The cluster cannot run kmx: {error}", _VERSION_MISMATCH_REMEDY) from error

    def close(self) -> None:
        self._exit_stack.close()
