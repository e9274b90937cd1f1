"""The worker process, which executes the batches that arrive on standard input. It writes no files."""

import faulthandler
import gc
import os
import pickle
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from threadpoolctl import threadpool_limits

from kmx.config.redaction import redact_paths
from kmx.errors import InsufficientMemoryError
from kmx.execution.dependency_tracker import DependencyTracker, needs_tracking
from kmx.execution.inputs import Inputs, hash_input, list_static_inputs
from kmx.execution.messages import Batch, Result, Signal, Task
from kmx.fitting import fit_method, format_exception, load_clusterer, load_metric, load_step, score_fit
from kmx.fitting.reference_labelings import score_against_closest
from kmx.numeric.jit.compiled import register_compile_callback
from kmx.numeric.jit.kernels import limit_threads
from kmx.records import CallableReference, Dataset, Metric, Outcome

# Below this many values, BLAS and OpenMP threads give no speedup, and can only change the last bits.
_MIN_THREADED_LIBRARY_SIZE = 200_000
# Cold CPU caches affect only a fit shorter than the first limit; warm-up is negligible beyond the second.
_COLD_CACHE_MAX_SECONDS, _WARM_UP_MAX_SECONDS = 0.1, 60
_MAX_OUTPUT_BYTES = 20_000
_MAX_MESSAGE_LENGTH = 500
_ADDRESS_OR_PID = re.compile(r"(?<=\b0x)[0-9a-f]{6,}|(?<=\bpid[ =])\d+", re.IGNORECASE)


class _Channel:
    """The pipes to the parent process, moved off the descriptors that `print` and `input` use."""

    def __init__(self) -> None:
        self._reader, self._writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._pid = os.getpid()

    def send_message(self, message: Result | Signal | str) -> None:
        if os.getpid() == self._pid:
            self._writer.write(pickle.dumps(message, protocol=5))
            self._writer.flush()

    def receive_message(self) -> Any:
        return pickle.load(self._reader) if os.getpid() == self._pid else None


class _Clock(event.Listener):
    """A clock that enforces the time limit, and pauses while Numba compiles or loads a kernel."""

    def __init__(self) -> None:
        self.paused_seconds = 0.0
        self._lock_depth, self._pause_start_time = 0, 0.0
        self._deadline: float | None = None
        self._pid = os.getpid()
        event.register("numba:compiler_lock", self)

    def __call__(self) -> float:
        return time.perf_counter() - self.paused_seconds

    def on_start(self, _: event.Event) -> None:
        self._lock_depth += 1
        # A forked child has no watchdog thread, and cancelling it there would deadlock.
        if self._lock_depth == 1 and os.getpid() == self._pid:
            self._pause_start_time = time.perf_counter()
            faulthandler.cancel_dump_traceback_later()

    def on_end(self, _: event.Event) -> None:
        self._lock_depth -= 1
        if not self._lock_depth and os.getpid() == self._pid:
            self.paused_seconds += time.perf_counter() - self._pause_start_time
            self._start_watchdog()

    def _start_watchdog(self) -> None:
        if self._deadline is not None:
            # faulthandler's watchdog needs no GIL. It prints the stack and terminates the process.
            seconds = min(max(self._deadline - self(), 1e-6), 1e9)
            faulthandler.dump_traceback_later(seconds, exit=True, file=2)

    @contextmanager
    def enforce_timeout(self, seconds: float | None) -> Iterator[None]:
        self._deadline = None if seconds is None else self() + seconds
        self._start_watchdog()
        try:
            yield
        finally:
            self._deadline = None
            faulthandler.cancel_dump_traceback_later()


class _Worker:
    def __init__(self) -> None:
        self._channel, self._clock = _Channel(), _Clock()
        self._library_thread_count = 1
        self._tracker: DependencyTracker | None = None
        self._warm_references: set[tuple[CallableReference, ...]] = set()
        self._last_fit_identity: tuple[Any, ...] = ()
        self._loaded_task_identity: tuple[Any, ...] = ()
        self._has_scored = False
        register_compile_callback(self._channel.send_message)

    def serve_batches(self) -> None:
        self._channel.send_message(Signal.READY)
        with suppress(EOFError):
            while True:
                message = self._channel.receive_message()
                if isinstance(message, Dataset):
                    dataset = message
                    _compute_builtin_scores.cache_clear()
                    if isinstance(dataset.X, np.ndarray):
                        dataset.X.flags.writeable = False
                    continue
                for task in message.tasks:
                    self._channel.send_message(self._execute_task(dataset, message, task))

    def _execute_task(self, dataset: Dataset, batch: Batch, task: Task) -> Result:
        try:
            if self._loaded_task_identity != (identity := (batch, task.metrics, task.stored_fit is None)):
                self._import_code(batch, task)
                self._set_thread_count(batch.thread_count, dataset)
                self._loaded_task_identity = identity
            if batch.compile_metrics_first and not self._has_scored:
                labels = np.arange(6) // 2
                sample = Dataset("sample", np.eye(6), labels, ("a", "b", "c"))
                score_fit(sample, Outcome("ok", labels=labels), _get_builtin_metrics(task))
            start_time = self._clock()
            fit = task.stored_fit or self._fit_seed(dataset, batch, max(task.seed, 0))
            self._channel.send_message(Signal.FITTED)
            scores, failed_metrics = self._compute_scores(dataset, batch, task, fit)
            result = Result(
                replace(fit, scores=scores),
                failed_metrics=failed_metrics,
                inputs=[self._collect_inputs(reference) for reference in task.list_references(batch.method)],
                busy_seconds=self._clock() - start_time,
            )
        except BaseException as error:
            traceback.print_exc()
            outcome = Outcome("failed", _normalize_message(format_exception(error)))
            result = Result(outcome, is_out_of_memory=isinstance(error, MemoryError | InsufficientMemoryError))
        return replace(result, output=output) if (output := _drain_output()) else result

    def _import_code(self, batch: Batch, task: Task) -> None:
        """Import what `task` needs before its timing starts."""
        for reference in task.list_references(batch.method):
            _hash_static_inputs(reference)
        if not task.stored_fit:
            with self._track_reads([batch.method.code]):
                clusterer = load_clusterer(batch.method.code)
            self._record_declared_files(batch.method.code, clusterer)
            for step in batch.method.steps:
                with self._track_reads([step.code]):
                    transformer = load_step(step.code)
                self._record_declared_files(step.code, transformer)
        for metric in task.metrics:
            if isinstance(metric.function, CallableReference):
                with self._track_reads([metric.function]):
                    function = load_metric(metric.function, metric.params)
                self._record_declared_files(metric.function, function)

    def _record_declared_files(self, reference: CallableReference, target: Any) -> None:
        if self._tracker:
            self._tracker.record_declared_files(reference, getattr(target, "input_files", None))

    def _fit_seed(self, dataset: Dataset, batch: Batch, seed: int) -> Outcome:
        """Fit the method of `batch` with `seed`. A timed fit that included warm-up costs is repeated."""
        method, clock = batch.method, self._clock
        references = (method.code, *(step.code for step in method.steps))
        params = [dict(method.params), *(dict(step.params) for step in method.steps)]

        def run_fit() -> Outcome:
            with self._track_reads(references, params), clock.enforce_timeout(batch.time_limit):
                fit = fit_method(method, dataset, seed, clock)
            for warning in fit.warnings:
                print(warning)
            return fit.outcome

        load_state = (clock.paused_seconds, len(sys.modules))
        outcome = run_fit()
        if not batch.is_timed or outcome.seconds is None:
            return outcome
        has_loaded_code = load_state != (clock.paused_seconds, len(sys.modules))
        identity = (references, repr(params), dataset.digest)
        has_cold_cache = identity != self._last_fit_identity and outcome.seconds < _COLD_CACHE_MAX_SECONDS
        is_cold = references not in self._warm_references or has_loaded_code or has_cold_cache
        self._warm_references.add(references)
        self._last_fit_identity = identity
        return run_fit() if is_cold and outcome.seconds < _WARM_UP_MAX_SECONDS else outcome

    def _compute_scores(
        self, dataset: Dataset, batch: Batch, task: Task, fit: Outcome
    ) -> tuple[dict[str, float | str], tuple[str, ...]]:
        """Return the scores of `fit` by the metrics of `task`, and the names of the metrics that raised."""
        assert fit.labels is not None
        builtin_metrics = _get_builtin_metrics(task)
        scores = dict(_compute_builtin_scores(dataset, fit.labels.tobytes(), fit.labels.dtype, builtin_metrics))
        failed, self._has_scored = [], True
        for metric in task.metrics:
            if isinstance(metric.function, CallableReference):
                try:
                    with (
                        self._track_reads([metric.function], dict(metric.params)),
                        self._clock.enforce_timeout(batch.time_limit),
                    ):
                        scores |= score_against_closest(dataset, fit, [metric])
                except (Exception, SystemExit) as error:  # User code may raise anything.
                    traceback.print_exc()
                    scores[metric.name] = format_exception(error)
                    failed.append(metric.name)
        return {n: _normalize_message(v) if isinstance(v, str) else v for n, v in scores.items()}, tuple(failed)

    def _track_reads(self, references: Sequence[CallableReference], params: Any = None) -> AbstractContextManager[None]:
        if not (tracked := [*filter(needs_tracking, references)]):
            return nullcontext()
        # Created lazily, because its audit hook slows the whole process.
        self._tracker = self._tracker or DependencyTracker()
        return self._tracker.track_reads(tracked, params)

    def _collect_inputs(self, reference: CallableReference | None) -> Inputs:
        if reference and self._tracker and needs_tracking(reference):
            return self._tracker.collect_inputs(reference) | _hash_static_inputs(reference)
        return _hash_static_inputs(reference)

    def _set_thread_count(self, thread_count: int, dataset: Dataset) -> None:
        limit_threads(thread_count)
        if self._tracker:
            # For the parallel kernels of user code.
            numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        library_thread_count = thread_count if dataset.X.size >= _MIN_THREADED_LIBRARY_SIZE else 1
        # Libraries start with one thread, including those that are imported later.
        if library_thread_count > 1 or self._library_thread_count > 1:
            threadpool_limits(library_thread_count)
            self._library_thread_count = library_thread_count


_hash_input_once = cache(hash_input)


@cache
def _hash_static_inputs(reference: CallableReference | None) -> Inputs:
    """Hash the static inputs of `reference` before it first runs: later edits do not affect this process."""
    return {name: _hash_input_once(name, Path()) for name in list_static_inputs(reference)}


def _get_builtin_metrics(task: Task) -> tuple[Metric, ...]:
    return tuple(metric for metric in task.metrics if not isinstance(metric.function, CallableReference))


@lru_cache(maxsize=32)
def _compute_builtin_scores(
    dataset: Dataset, labels: bytes, dtype: np.dtype, metrics: tuple[Metric, ...]
) -> dict[str, float | str]:
    """Score `labels` by `metrics`, cached because seeds often agree and scoring can be slower than fitting."""
    return score_against_closest(dataset, Outcome("ok", labels=np.frombuffer(labels, dtype)), metrics)


def _normalize_message(message: str) -> str:
    """Truncate `message` and redact its paths, addresses and PIDs, so that runs.csv is deterministic."""
    text = _ADDRESS_OR_PID.sub("…", redact_paths(message))
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:350]} … {text[-100:]}"


def _drain_output() -> str:
    """Truncate the file that captures standard output and error, and return the tail of its content."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        if size := os.lseek(2, 0, os.SEEK_CUR):
            os.lseek(2, max(0, size - _MAX_OUTPUT_BYTES), os.SEEK_SET)
            text = os.read(2, _MAX_OUTPUT_BYTES).decode(errors="replace")
            os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))
            return text
    return ""


def run_worker() -> None:
    """Execute batches until the parent process closes the pipe."""
    with suppress(OSError):
        # Make this process the first target of Linux's OOM killer.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _Worker().serve_batches()
    # Skip the garbage collection of every library object at exit.
    gc.freeze()
