"""A study's results as DataFrames, from a run or from its output directory."""

import math
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmx.errors import KmxError
from kmx.execution.store import STORE_FILE, load_all_fits
from kmx.formatting.phrases import format_count
from kmx.persistence.manifest import MANIFEST_FILE, Manifest, read_local_manifest, read_manifest
from kmx.persistence.results import (
    LEADING_RUN_COLUMNS,
    RESULTS_FILE,
    ResultsRecord,
    TableRecord,
    read_results,
    read_timings,
)
from kmx.persistence.results_migration import migrate_results
from kmx.study.contents import format_run_key

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The results of a study, as `kmx.run` and `kmx.load` return them.

    Attributes
    ----------
    runs : pandas.DataFrame
        One row per run, with the columns of runs.csv and `selected`, which is False for a parameter combination
        that `select` did not choose.
    tables : dict of str to pandas.DataFrame
        The unrounded means of each table, by table name.
    claims : pandas.DataFrame
        One row per claim, with the columns `claim`, `test`, `verdict`, `summary` and `reason`.
    labels : list of ndarray of shape (n_samples,) or None
        The cluster labels of each row of `runs`; None where the run has none.

    Examples
    --------
    >>> import kmx
    >>> results = kmx.run({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 2, "metrics": ["ari"]})
    >>> results
    <Results: 2 runs, 0 claims; tables: ari>
    >>> results.tables["ari"].shape, results.labels[0].shape
    ((1, 1), (150,))
    """

    runs: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    claims: pd.DataFrame
    labels: list[np.ndarray | None]

    def __repr__(self) -> str:
        counts = f"{format_count(len(self.runs), 'run')}, {format_count(len(self.claims), 'claim')}"
        return f"<Results: {counts}; tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        tables = (
            f"<h4>{escape(name)}</h4>{table.to_html(max_rows=40, max_cols=20, float_format='{:.4g}'.format)}"
            for name, table in self.tables.items()
        )
        return f"<p>{escape(repr(self)[1:-1])}</p>{''.join(tables)}"


def build_results(record: ResultsRecord, labels: list[np.ndarray | None]) -> Results:
    """Convert `record` to DataFrames. `labels` has one entry per run of `record`."""
    import pandas as pd

    header, rows = record["run_columns"], record["runs"]
    runs = pd.DataFrame(rows, columns=header).astype(dict.fromkeys(header[len(LEADING_RUN_COLUMNS) : -1], float))
    selected = {tuple(combination) for combination in record["selected"]}
    with_selection = {combination[:2] for combination in selected}
    runs["selected"] = [tuple(row[:2]) not in with_selection or tuple(row[:3]) in selected for row in rows]
    claims = pd.DataFrame(record["claims"], columns=["claim", "test", "verdict", "summary", "reason"])
    return Results(runs, {table["name"]: build_table_frame(table) for table in record["tables"]}, claims, labels)


def build_table_frame(table: TableRecord) -> pd.DataFrame:
    """Convert `table` to a DataFrame, with NaN for the missing values of numeric columns."""
    import pandas as pd

    index, columns = pd.Index(table["index"], name=table["index_name"]), {}
    for heading, values in table["columns"].items():
        is_text = any(isinstance(value, str) for value in values)
        columns[heading] = pd.Series(values if is_text else [math.nan if v is None else v for v in values], index)
    return pd.DataFrame(columns, index)


def load(folder: str | PathLike[str]) -> Results:
    """Load the results of the study last written to an output directory.

    Nothing is fitted or written, none of the study's code is run, and its config and data are not needed.

    Parameters
    ----------
    folder : str or path-like
        The study's output directory, such as ``results/my-study``.

    Returns
    -------
    Results
        What `kmx.run` returned. A fresh git clone has no labels or fit times, and 12 significant digits.

    Examples
    --------
    >>> import tempfile
    >>> import kmx
    >>> config = {"name": "demo", "datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 2, "figures": []}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = kmx.run(config, out)
    ...     results = kmx.load(f"{out}/demo")
    >>> results.runs["seed"].tolist()
    [0, 1]
    """
    directory = Path(folder)
    manifest = read_manifest(directory)
    if manifest is None:
        studies = sorted(str(path.parent) for path in directory.glob(f"*/{MANIFEST_FILE}"))
        remedy = f"Did you mean '{studies[0]}'?" if studies else "Pass the directory that contains runs.csv."
        raise KmxError(
            f"There is no {MANIFEST_FILE} here; expected a study's output directory.", remedy, path=directory
        )
    record = read_results(directory) if RESULTS_FILE in manifest.file_names else migrate_results(directory, manifest)
    return build_results(record, _load_labels(directory, manifest, record["runs"]))


def _load_labels(directory: Path, manifest: Manifest, runs: list[list[Any]]) -> list[np.ndarray | None]:
    """Return the stored labels of each of `runs`; None where the store is older or newer than the result files."""
    local = read_local_manifest(directory)
    is_store_stale = local and manifest.study_digest and local.study_digest != manifest.study_digest
    fits = load_all_fits(directory) if (directory / STORE_FILE).is_file() and not is_store_stale else {}
    timings = read_timings(directory)
    labels = []
    for row in runs:
        fit, seconds = fits.get(tuple(row[:4])), timings.get(format_run_key(*row[:4]))
        is_same_fit = fit and (seconds is None or fit.seconds is None or round(fit.seconds, 6) == seconds)
        labels.append(fit.labels if fit and is_same_fit and row[4] == "ok" else None)
    return labels
