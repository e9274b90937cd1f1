import math
from collections import deque

from kmx.execution.backends import Capacity
from kmx.execution.messages import Result, Task
from kmx.execution.schedule import RunGroup, Schedule
from kmx.records import Outcome

CAPACITY = Capacity(batch_count=4, core_count=8, memory_bytes=16e9)


def build_schedule(runs):
    return Schedule([RunGroup("key", runs[0], tasks=deque(Task(run.seed, ()) for run in runs))], None)


def start_batches(schedule):
    return [batch for _, batch in schedule.start_batches(CAPACITY, CAPACITY.batch_count)]


def finish_batch(schedule, batch, **measured):
    completed = [schedule.record_result(batch, Result(Outcome("ok"), **measured)) for _ in batch.tasks]
    schedule.finish_batch(batch)
    return completed


def test_cores_are_divided_among_runs(workspace):
    for n_runs, threads in [(1, [8]), (2, [4, 4]), (100, [2, 2, 2, 2])]:
        assert [
            batch.thread_count for batch in start_batches(build_schedule(workspace.build_runs("kmeans", n_runs)))
        ] == threads


def test_workers_start_on_different_algorithms_and_keep_affinity(workspace):
    runs = [workspace.build_runs(use, 1)[0] for use in ("kmeans", "sa-kmeans", "ap")]
    schedule = Schedule([RunGroup("key", run, tasks=deque([Task(0, ()), Task(1, ())])) for run in runs], None)
    first, last = (batch for _, batch in schedule.start_batches(CAPACITY, 2))
    finish_batch(schedule, last)
    ((_, following),) = schedule.start_batches(CAPACITY, 2)
    assert [batch.method.code.use for batch in (first, last, following)] == ["kmeans", "ap", "ap"]


def test_timed_runs_get_equal_thread_counts(workspace):
    group = RunGroup("key", workspace.build_runs("kmeans")[0], tasks=deque([Task(0, ())]))
    assert [batch.thread_count for batch in start_batches(Schedule([group], None, is_timed=True))] == [2]


def test_fast_runs_are_batched_and_scheduled_once(workspace):
    schedule, sizes, seeds = build_schedule(workspace.build_runs("kmeans", 1000)), [], []
    while schedule:
        for batch in start_batches(schedule):
            sizes.append(len(batch.tasks))
            seeds += [task.seed for _, task in finish_batch(schedule, batch, busy_seconds=0.002)]
    assert sizes[:5] == [1, 1, 1, 1, 125]
    assert seeds == list(range(1000))


def test_large_run_is_measured_alone_before_running_concurrently(workspace):
    schedule = build_schedule(workspace.build_runs("slow.py:Slow", 10, workspace.generate_blobs(30_000)))
    (first,) = start_batches(schedule)
    assert (first.thread_count, start_batches(schedule)) == (8, [])
    finish_batch(schedule, first, busy_seconds=60, peak_bytes=6e9)
    assert [batch.thread_count for batch in start_batches(schedule)] == [4, 4]


def test_measured_peak_memory_bounds_other_datasets(workspace):
    runs = [
        workspace.build_runs("slow.py:Slow", 1, workspace.generate_blobs(n))[0]
        for n in (30_000, 29_000, 31_000, 300_000)
    ]
    schedule = Schedule([RunGroup("key", run, tasks=deque([Task(0, ())])) for run in runs], None)
    finish_batch(schedule, *start_batches(schedule), peak_bytes=1e9)
    assert len(start_batches(schedule)) == 2


def test_exclusive_retry_waits_for_running_batches(workspace):
    schedule = build_schedule(workspace.build_runs("kmeans", 10))
    first, *others = start_batches(schedule)
    schedule.queue_exclusive_retry(*finish_batch(schedule, first, busy_seconds=60)[0])
    for batch in others:
        assert start_batches(schedule) == []
        finish_batch(schedule, batch, busy_seconds=60)
    (retry,) = start_batches(schedule)
    assert (retry.tasks, retry.memory_bytes, retry.thread_count) == (first.tasks, math.inf, 8)
