"""Measure the time and memory of kmx and its peers.

A benchmark module has a `TITLE`, a docstring that states its method, and `list_cases()`, which yields `Case`s.
A case's `measure` builds its input and returns rows, from `compare_with_peers` or as an `Observation`.
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import psutil

KMX_COMMAND = [sys.executable, "-m", "kmx"]
_REPEAT_SECONDS = 0.5
_SLOW_SECONDS = 3.0
_MAX_REPEATS = 200


class UnavailableError(Exception):
    """A case needs a peer or data that this machine lacks; the message says which."""


@dataclass(frozen=True)
class Comparison:
    """Time and peak memory of kmx and of its fastest peer on one input."""

    name: str
    peer: str
    seconds: float
    peer_seconds: float
    peak_bytes: int
    peer_peak_bytes: int
    answer: str


@dataclass(frozen=True)
class Observation:
    """A measured value that is no ratio of times, such as the fraction of optima reached."""

    name: str
    value: str


@dataclass(frozen=True)
class Scores:
    """One row of a table of scores. Rows with the same `heading` share a table."""

    name: str
    heading: str
    values: dict[str, float]


Row = Comparison | Observation | Scores


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[], Row | Iterable[Row]]
    long: bool = False


def make_case(name: str, measure: Callable[..., Row], *args: Any, long: bool = False, **options: Any) -> Case:
    """Return the case that calls `measure(name, *args, **options)`."""
    return Case(name, partial(measure, name, *args, **options), long)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    result: Any


@dataclass(frozen=True)
class Command:
    """A whole command to time, workers included. Its result is its standard output."""

    argv: Sequence[str | Path]
    cwd: Path | None = None
    before: Callable[[], object] | None = None
    env: Mapping[str, str] | None = None


def _read_status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure_call(call: Callable[[], Any], *, track_memory: bool) -> Measurement:
    track_memory = track_memory and sys.platform == "linux"
    if track_memory:
        gc.collect()
        # Release freed heap pages first; reusing them would not raise the resident set size.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _read_status_bytes("VmRSS")
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return Measurement(seconds, _read_status_bytes("VmHWM") - before if track_memory else 0, result)


def _measure_command(command: Command, *, track_memory: bool) -> Measurement:
    if command.before:
        command.before()
    peak = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        env = {**os.environ, **(command.env or {})}
        process = subprocess.Popen(command.argv, cwd=command.cwd, env=env, stdout=output, stderr=errors)
        root = psutil.Process(process.pid)
        while track_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(True)]))
            time.sleep(min(0.05, 0.005 + (time.perf_counter() - start) / 50))
        status = process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{command.argv} exited with {status}:\n{errors.read()}")
        return Measurement(seconds, peak, output.read())


def measure_job(job: Callable[[], Any] | Command, *, warm_up: bool = True) -> Measurement:
    """Return the peak memory of one call of `job`, and its minimum time over repeated calls.

    A call that takes `_SLOW_SECONDS` or longer is not repeated.
    """
    measure_once = _measure_command if isinstance(job, Command) else _measure_call
    if warm_up:
        measure_once(job, track_memory=False)
    first_measurement = measure_once(job, track_memory=True)
    times = [first_measurement.seconds]
    while len(times) < _MAX_REPEATS and (
        sum(times) < _REPEAT_SECONDS or (len(times) < 3 and sum(times) < _SLOW_SECONDS)
    ):
        times.append(measure_once(job, track_memory=False).seconds)
    return Measurement(min(times), first_measurement.peak_bytes, first_measurement.result)


def compare_with_peers(
    name: str,
    kmx_job: Callable[[], Any] | Command,
    peers: Mapping[str, Callable[[], Any] | Command],
    compare: Callable[[Any, Any], bool | str],
    *,
    warm_up: bool = True,
) -> Comparison:
    """Time `kmx_job` against the fastest of `peers`.

    `compare(our result, that peer's result)` says whether the answers are equal, or describes them in a few
    words. Turn `warm_up` off for a slow job whose kernels are loaded.
    """
    kmx_measurement = measure_job(kmx_job, warm_up=warm_up)
    measured = {peer: measure_job(job, warm_up=False) for peer, job in peers.items()}
    peer, peer_result = min(measured.items(), key=lambda item: item[1].seconds)
    answer = compare(kmx_measurement.result, peer_result.result)
    if not isinstance(answer, str):
        answer = "same" if answer else "DIFFERENT"
    return Comparison(
        name,
        peer,
        kmx_measurement.seconds,
        peer_result.seconds,
        kmx_measurement.peak_bytes,
        peer_result.peak_bytes,
        answer,
    )


def import_peer(name: str) -> Any:
    """Import the peer's package `name`; raise UnavailableError if that fails."""
    try:
        return import_module(name)
    except ImportError:
        raise UnavailableError(f"needs the package {name}") from None


def get_reference_path(relative: str) -> Path:
    """Return the path `relative` under the KMX_REFERENCE_DATA directory; raise UnavailableError if it is missing."""
    path = Path(os.environ.get("KMX_REFERENCE_DATA", "")) / relative
    if not path.exists():
        raise UnavailableError(f"needs {relative} under KMX_REFERENCE_DATA")
    return path


def load_reference_table(relative: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the features of the reference CSV file `relative`, and its encoded `class` column or None."""
    import pandas as pd

    frame = pd.read_csv(get_reference_path(relative))
    labels_true = pd.factorize(frame.pop("class"))[0] if "class" in frame else None
    return np.ascontiguousarray(frame, dtype=float), labels_true


def generate_input(shape: str, n_rows: int, *, n_columns: int = 8, k: int = 10, seed: int = 2027) -> np.ndarray:
    """Generate `n_rows` samples of `shape`: blobs, wide (200 columns), duplicates, one huge cluster or no clusters."""
    rng = np.random.RandomState(seed)
    n_columns = 200 if shape == "wide" else n_columns
    if shape == "no clusters":
        return rng.uniform(size=(n_rows, n_columns))
    weights = np.ones(k)
    if shape == "one huge cluster":
        weights[0] = 9 * (k - 1)
    centers = rng.uniform(-10, 10, (k, n_columns))
    X = centers[rng.choice(k, n_rows, p=weights / weights.sum())] + rng.normal(size=(n_rows, n_columns))
    return X[rng.randint(max(n_rows // 10, 2 * k), size=n_rows)] if shape == "duplicates" else X
