import os
import subprocess
import sys
import threading

import pytest

from kmx.numeric.jit.kernels import choose_thread_count, limit_threads, run_ranges, run_tasks

LARGE_WORK = 1e12


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr("kmx.numeric.jit.kernels._get_numba_thread_count", lambda: 3)


@pytest.mark.parametrize("n_items", [0, 1, 2, 7, 100])
@pytest.mark.parametrize("work", [1, LARGE_WORK])
def test_ranges_cover_every_item_once_in_order(n_items, work):
    ranges = run_ranges(range, n_items, work=work, split=4)
    assert [item for part in ranges for item in part] == list(range(n_items))


def test_small_work_stays_on_the_calling_thread():
    assert set(run_tasks(lambda _: threading.get_ident(), 50, work=1)) == {threading.get_ident()}


def test_nested_tasks_complete():
    sums = run_tasks(lambda i: sum(run_tasks(lambda j: i * j, 4, work=LARGE_WORK)), 9, work=LARGE_WORK)
    assert sums == [6 * i for i in range(9)]


def test_task_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda i: 1 / (i - 7), 20, work=LARGE_WORK)


def test_limit_threads_caps_thread_count(monkeypatch):
    monkeypatch.setattr("kmx.numeric.jit.kernels._max_threads", 9)
    assert choose_thread_count(LARGE_WORK) == 3
    limit_threads(2)
    assert choose_thread_count(LARGE_WORK) == 2


def test_thread_count_follows_numba_without_setting_start_method():
    script = (
        "import multiprocessing, numba, numpy as np\n"
        "from kmx.numeric.jit.kernels import choose_thread_count\n"
        "from kmx.algorithms.kmeans import KMeans\n"
        "KMeans(2, init='first', max_iter=2).fit_validated(np.random.rand(300_000, 4))\n"
        "print(multiprocessing.get_start_method(allow_none=True), choose_thread_count(1e12))\n"
        "numba.set_num_threads(2)\n"
        "print(choose_thread_count(1e12))\n"
    )
    env = os.environ | {"NUMBA_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env).split() == [b"None", b"3", b"2"]
