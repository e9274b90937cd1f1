"""The parent's side of worker processes: starting them, and recovering from their crashes.

Existing pools do not fit. joblib's loses every task when one worker dies. Pebble's reruns the caller's script in
each worker, and leaves busy workers running after a `kill -9`.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from kmx.errors import KmxError
from kmx.execution.messages import Batch, Result, Signal
from kmx.records import Dataset, Outcome

_POLL_INTERVAL_SECONDS = 0.05
# Large enough for faulthandler's traceback of many threads.
_OUTPUT_TAIL_BYTES = 1_000_000
_WORKER_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONIOENCODING": "utf-8:replace",
    "MPLBACKEND": "agg",
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}


class _WorkerProcess:
    """One worker, with a monitor thread that samples its memory and kills it on cancellation."""

    def __init__(self) -> None:
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        child_end, self._parent_pipe = os.pipe()
        arguments = map(str, [Path(__file__).with_name("_launch.py"), child_end, os.getpid(), *sys.path])
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-Xfaulthandler", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output_file,
                env=os.environ | _WORKER_ENVIRONMENT,
                pass_fds=[child_end] if sys.platform == "linux" else [],
                # Only the parent receives the terminal's SIGINT.
                start_new_session=True,
            )
        finally:
            os.close(child_end)
        self._dataset_digest = ""
        self._is_ready = False
        self.peak_bytes = 0
        self.is_cancelled: Callable[[], bool] = lambda: False
        self._closing = threading.Event()
        self._monitor = threading.Thread(target=self._monitor_process, daemon=True)
        self._monitor.start()

    def _monitor_process(self) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            while not self._closing.wait(_POLL_INTERVAL_SECONDS) and self.is_alive() and not self.is_cancelled():
                self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)
        # Kill the whole process group, because a child of the worker may hold the pipes open.
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_batch(self, dataset: Dataset, batch: Batch) -> None:
        """Send `batch`, preceded by `dataset` unless the worker already has it."""
        assert self._process.stdin
        self._is_ready = self._is_ready or self.receive_message() is Signal.READY
        for message in [batch] if self._dataset_digest == dataset.digest else [dataset, batch]:
            pickle.dump(message, self._process.stdin, protocol=5)
        self._process.stdin.flush()
        self._dataset_digest = dataset.digest

    def receive_message(self) -> Any:
        assert self._process.stdout
        return pickle.load(self._process.stdout)

    def request_shutdown(self) -> None:
        """Let an idle worker exit normally, so that user code can flush its files and clean up."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def close(self, grace_seconds: float = 0) -> tuple[int, str]:
        """Kill the process after `grace_seconds`, and return its exit status and the tail of its output."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self._closing.set()
        self._monitor.join()
        with suppress(OSError), self._process:
            os.close(self._parent_pipe)
        with self._output_file as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
            return self._process.wait(), file.read().decode(errors="replace")

    def build_crash_result(self, time_limit: float | None, *, is_fitted: bool) -> Result:
        """Close this dead worker, and return the failure of its task, which was being scored if `is_fitted`."""
        status, output = self.close(grace_seconds=1)
        was_killed = status == -9
        if not self._is_ready and not was_killed:
            reason = output.strip().rpartition("\n")[2] or f"exit status {status}"
            raise KmxError(f"A worker could not start: {reason}.", "Check that kmx is installed correctly.")
        phase = " while scoring" if is_fitted else ""
        if status == 1 and time_limit is not None and "Timeout (" in output:
            message = f"Stopped at the time limit of {time_limit:g} s{phase}."
        elif was_killed:
            message = f"The worker was killed{phase} (SIGKILL), probably for running out of memory."
        elif status < 0:
            signal_names = {number.value: number.name for number in signal.Signals}
            message = f"The worker crashed{phase} ({signal_names.get(-status, -status)})."
        else:
            message = f"The worker exited{phase} with status {status}."
        outcome = Outcome("failed", message)
        return Result(outcome, output=output[-5000:], peak_bytes=self.peak_bytes, is_out_of_memory=was_killed)


class WorkerPool:
    """The worker processes of one machine: one for each thread that is inside `run_batch`."""

    def __init__(self, on_notice: Callable[[str], None] = lambda _: None) -> None:
        self._on_notice = on_notice
        self._idle_workers: list[_WorkerProcess] = []
        self._is_cancelled = False

    def run_batch(
        self, dataset: Dataset, batch: Batch, is_cancelled: Callable[[], bool] = lambda: False
    ) -> Iterator[Result]:
        """Yield one result per task of `batch`, in order, until `is_cancelled`. A dead worker is replaced."""

        def should_stop() -> bool:
            return self._is_cancelled or is_cancelled()

        while batch.tasks and not should_stop():
            worker, result_count, is_fitted = self._acquire_worker(), 0, False
            worker.is_cancelled, worker.peak_bytes = should_stop, 0
            try:
                worker.send_batch(dataset, batch)
                while result_count < len(batch.tasks):
                    match worker.receive_message():
                        case Signal.FITTED:
                            is_fitted = True
                        case str() as notice:
                            self._on_notice(notice)
                        case result:
                            result_count, is_fitted = result_count + 1, False
                            yield replace(result, peak_bytes=worker.peak_bytes)
            except EOFError, OSError, pickle.UnpicklingError:
                if should_stop():
                    worker.close()
                    return
                yield worker.build_crash_result(batch.time_limit, is_fitted=is_fitted)
                result_count += 1
            except BaseException:
                worker.close()
                raise
            else:
                worker.is_cancelled = lambda: False
                self._idle_workers.append(worker)
            batch = replace(batch, tasks=batch.tasks[result_count:])

    def _acquire_worker(self) -> _WorkerProcess:
        try:
            while not (worker := self._idle_workers.pop()).is_alive():
                worker.close()
        except IndexError:
            try:
                worker = _WorkerProcess()
            except OSError as error:
                remedy = "Use fewer --jobs, and check the free space in the temporary directory."
                raise KmxError(f"A worker could not start: {error.strerror or error}.", remedy) from error
        return worker

    def cancel_batches(self) -> None:
        """Make every `run_batch` call return immediately."""
        self._is_cancelled = True

    def close_idle_workers(self) -> None:
        workers, self._idle_workers = self._idle_workers, []
        for worker in workers:
            worker.request_shutdown()
        for worker in workers:
            worker.close(grace_seconds=5)
