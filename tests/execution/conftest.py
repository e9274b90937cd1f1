import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from kmx.execution.runner import execute_runs
from kmx.execution.store import STORE_FILE
from kmx.fitting import resolve_reference
from kmx.metrics.registry import find_metric
from kmx.records import Dataset, Metric, Run

FAULTY_SOURCE = """\
import ctypes, os, signal, sys, time
import numpy as np

class Faulty:
    def __init__(self, fault="none", seed=0):
        self.fault, self.seed = fault, seed

    def fit_predict(self, X):
        if self.seed == 1:
            match self.fault:
                case "raise": raise RuntimeError(f"{__file__} {object()} in pid {os.getpid()} \\udc80")
                case "segfault": ctypes.string_at(0)
                case "exit": os._exit(3)
                case "sys.exit": sys.exit(0)
                case "kill": os.kill(os.getpid(), signal.SIGKILL)
                case "hang": ctypes.PyDLL(None).sleep(600)
        return np.random.RandomState(self.seed).randint(3, size=len(X))
"""

SLOW_SOURCE = """\
import time
import numpy as np

class Slow:
    def __init__(self, delay, random_state=0):
        self.delay, self.random_state = delay, random_state

    def fit_predict(self, X):
        time.sleep(self.delay)
        return np.random.RandomState(self.random_state).randint(3, size=len(X))
"""


class Workspace:
    """A directory with user source files and a store, in which tests execute studies."""

    def __init__(self, directory):
        self.directory, self.store_path = directory, directory / STORE_FILE
        self.dataset = self.generate_blobs()
        self.write_file("faulty.py", FAULTY_SOURCE)
        self.write_file("slow.py", SLOW_SOURCE)
        self.processes = []

    @staticmethod
    def generate_blobs(n_rows=60, seed=0, name="blobs"):
        y = np.arange(n_rows) % 3
        return Dataset(name, np.random.RandomState(seed).normal(size=(n_rows, 2)) + 4.0 * y[:, None], y)

    def write_file(self, name, text):
        (self.directory / name).write_text(text)

    def build_runs(self, use, seeds=3, dataset=None, **params):
        code = resolve_reference(use, self.directory)
        seeds = range(seeds) if isinstance(seeds, int) else seeds
        return [Run(dataset or self.dataset, use, code, params, str(params), "", seed) for seed in seeds]

    def resolve_metric(self, use):
        if "." not in use:
            return find_metric(use)
        return Metric(use.rpartition(":")[2], None, "", function=resolve_reference(use, self.directory))

    def execute_runs(self, runs, metrics=("ari",), **options):
        """Execute `runs` and return their outcomes. Also set `from_store`, with one flag per run, and `notices`."""
        events, self.notices = [], []
        outcomes = execute_runs(
            runs,
            [self.resolve_metric(use) for use in metrics],
            **{"store_path": self.store_path, "jobs": 1, **options},
            on_outcome=lambda *event: events.append(event),
            on_notice=self.notices.append,
        )
        assert len(events) == len(runs)
        by_run = {run: (outcome, stored) for run, outcome, stored in events}
        assert [by_run[run][0] for run in runs] == outcomes
        self.from_store = [by_run[run][1] for run in runs]
        return outcomes

    def start_command(self, *arguments, **options):
        """Start `kmx run` with `arguments` in its own session, as a shell would."""
        argv = [sys.executable, "-m", "kmx", "run", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen(argv, cwd=self.directory, start_new_session=True, **pipes, **options))
        return self.processes[-1]

    def run_command(self, *arguments, status=0, **options):
        process = self.start_command(*arguments, **options)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return out, err

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return value

    @staticmethod
    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True


@pytest.fixture
def workspace(tmp_path):
    yield (instance := Workspace(tmp_path))
    for process in instance.processes:
        with process:
            process.kill()
