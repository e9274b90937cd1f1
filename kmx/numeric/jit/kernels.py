"""The `kernel` decorator, and parallel execution of kernels.

Kernels release the GIL and run on Python threads instead of `prange`. One compiled function then serves small and large
inputs, compiles faster, and is safe after a fork and from users' own threads.
"""

import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any

from kmx.numeric.jit.compiled import Kernel

# Below about this many arithmetic operations, waking a thread costs more than it saves.
MIN_PARALLEL_WORK = 1_000_000

_max_threads = math.inf


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Wrap `function` with `numba.njit(**options)`, releasing the GIL and caching on disk where possible."""
    if function is None:
        return partial(kernel, **options)
    return Kernel(function, {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options})


def limit_threads(n_threads: int) -> None:
    """Limit the kernels of this process to `n_threads` threads."""
    global _max_threads
    _max_threads = n_threads


def _get_default_thread_count() -> int:
    """Return Numba's default thread count, without importing Numba."""
    if "numba" in sys.modules:
        import numba

        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if (setting := os.environ.get("NUMBA_NUM_THREADS", "")).isdecimal():
        return max(1, int(setting))
    return os.process_cpu_count() or 1


def _get_numba_thread_count() -> int:
    """Return the value passed to `numba.set_num_threads`, or else the default thread count."""
    if "numba" not in sys.modules:
        return _get_default_thread_count()
    import numba

    try:
        numba.threading_layer()
    except ValueError:
        # No count was set, and querying it would start Numba's threads and fix multiprocessing's start method.
        return _get_default_thread_count()
    return numba.get_num_threads()


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_get_default_thread_count(), thread_name_prefix="kmx")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def choose_thread_count(work: float) -> int:
    """Return the thread count for `work` arithmetic operations, at most Numba's setting."""
    if work < MIN_PARALLEL_WORK:
        return 1
    return int(min(_get_numba_thread_count(), _max_threads, 2 * work / MIN_PARALLEL_WORK))


def run_tasks[T](task: Callable[[int], T], n_tasks: int, *, work: float) -> list[T]:
    """Return `[task(i) for i in range(n_tasks)]`, dynamically scheduled on as many threads as `work` justifies."""
    n_threads = min(n_tasks, choose_thread_count(work))
    if n_threads <= 1:
        return [task(i) for i in range(n_tasks)]
    results: list[Any] = [None] * n_tasks
    pending = iter(range(n_tasks))

    def drain_queue() -> None:
        try:
            for i in pending:
                results[i] = task(i)
        finally:
            # After an exception or Ctrl-C, exhaust the iterator so that other threads start no further task.
            for _ in pending:
                pass

    futures = [_get_thread_pool().submit(drain_queue) for _ in range(n_threads - 1)]
    try:
        drain_queue()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results


def run_ranges[T](function: Callable[..., T], n_items: int, *args: Any, work: float, split: int = 1) -> list[T]:
    """Call `function(start, stop, *args)` on consecutive ranges of `n_items`, with `split` ranges per thread.

    The ranges depend on the thread count. For reproducible floating-point sums, write one partial sum per item (a row,
    or a fixed block of rows) and reduce them in order afterwards.
    """
    n_threads = choose_thread_count(work)
    if n_threads <= 1 or n_items <= 1:
        return [function(0, n_items, *args)]
    n_ranges = min(n_items, n_threads * split)
    return run_tasks(
        lambda i: function(n_items * i // n_ranges, n_items * (i + 1) // n_ranges, *args), n_ranges, work=work
    )
