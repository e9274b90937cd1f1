"""Typing and reshaping are timed from a CSV file to an array of features, against pandas told each step."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Case, Comparison, compare_with_peers, make_case
from kmx.readers import FileOptions, load_dataset

TITLE = "Column types and reshaping"
_SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def _build_survey(n_rows: int, random: np.random.RandomState) -> pd.DataFrame:
    seconds = random.randint(7200, size=n_rows).tolist()
    durations = [f"{value // 3600}:{value // 60 % 60:02}:{value % 60:02}" for value in seconds]
    return pd.DataFrame({"answer": random.choice(_SCALE, n_rows), "duration": durations, "x": random.rand(n_rows)})


def _read_survey(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path)
    seconds = pd.to_timedelta(frame.duration).dt.total_seconds()
    return frame.assign(answer=pd.Categorical(frame.answer, _SCALE).codes, duration=seconds)


def _build_log(n_rows: int, random: np.random.RandomState) -> pd.DataFrame:
    dates = np.datetime64("2024-01-01") + random.randint(365, size=n_rows)
    amounts = random.lognormal(3, 1, n_rows).round(2)
    return pd.DataFrame({"customer": random.randint(n_rows // 10, size=n_rows), "date": dates, "amount": amounts})


def _read_log(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, parse_dates=["date"])
    groups = frame.groupby("customer", sort=False)
    recency = (frame.date.max() - groups.date.max()).dt.days
    return pd.concat([recency, groups.amount.agg(["size", "sum", "mean"])], axis=1)


# For each task: the table's builder, pandas' reader and kmx's options.
_TASKS: dict[str, tuple[Callable, Callable, FileOptions]] = {
    "read a scale and durations": (_build_survey, _read_survey, FileOptions()),
    "group a log of purchases": (_build_log, _read_log, FileOptions(group_by="customer")),
}


def _compare_readers(name: str, task: str, n_rows: int) -> Comparison:
    build, read, options = _TASKS[task]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "t.csv")
        build(n_rows, np.random.RandomState(0)).to_csv(path, index=False)
        peer = {"pandas": lambda: np.ascontiguousarray(read(path), float)}
        return compare_with_peers(name, lambda: load_dataset(path, options, mixed=True).X, peer, np.allclose)


def list_cases() -> Iterator[Case]:
    for task in _TASKS:
        for n_rows in (1000, 500_000):
            name = f"{task}, {n_rows:,} rows"
            yield make_case(name, _compare_readers, task, n_rows)
