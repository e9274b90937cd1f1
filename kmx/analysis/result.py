"""`kmx.cluster` and its result: the Python interface to `kmx cluster`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmx.analysis.analysis import Analysis, analyze_file
from kmx.analysis.assignment import assign_file, assign_rows
from kmx.analysis.explanation import Explanation, explain_row, find_row
from kmx.analysis.fit import read_input
from kmx.analysis.model import Model, restore_model
from kmx.analysis.model_export import build_model_document
from kmx.analysis.output.json_output import build_clustering_json, build_drift_json
from kmx.analysis.output.targets import OutputTargets
from kmx.analysis.refinements import build_name_column, parse_refinements
from kmx.analysis.request import build_request
from kmx.errors import KmxError, suggest_name
from kmx.readers import FileOptions
from kmx.readers.loaded_file import LoadedFile
from kmx.records import OUTLIER, Ints
from kmx.report.analysis import tables, text
from kmx.report.records import Sheet

if TYPE_CHECKING:
    import pandas as pd

    from kmx.report.analysis.page import NotebookReport

_MAX_WARNED_SHIFTS = 5
_MISSING_OPTIONS = ("stop", "drop", "mean", "median", "error")


def cluster(
    table: Any,
    k: int | tuple[int, int] | range | str | None = None,
    *,
    algorithm: Any = None,
    params: Mapping[str, Any] | None = None,
    scale: str | None = None,
    steps: Sequence[str | tuple[str, Mapping[str, Any]]] = (),
    metrics: Sequence[str] = (),
    noise: str = "group",
    seed: int = 0,
    quick: bool = False,
    split: int | str | Sequence[int | str] | Mapping[int, int | None] | None = None,
    name: Mapping[int, str] | str | Sequence[str] | None = None,
    weight: Mapping[str, float] | str | Sequence[str] | None = None,
    rules: Path | str | None = None,
    no_rows: bool = False,
    **reading: Any,
) -> Clusters:
    """Cluster the rows of `table`, and profile and validate the clusters, as `kmx cluster` does.

    Parameters
    ----------
    table : DataFrame, array-like of shape (n_rows, n_columns) or path
        The data. It is not modified.
    k : int, (min_k, max_k), range or str, optional
        The number of clusters, or the range to select it from.
    algorithm : str or class, default="auto"
        A name from `kmx list`, a dotted path, ``"file.py:Class"`` or a scikit-learn-style class.
    params : dict, optional
        The parameters of `algorithm`.
    scale : {"auto", "none", "zscore", "minmax", "robust", "log"}, optional
        The feature scaling. The default is "auto" for the algorithm auto, and "none" for the others.
    steps : list of str or (str, dict), default=()
        Preprocessing steps that follow the scaling, such as ``[("pca", {"n_components": 5})]``.
    metrics : list of str, default=()
        Metrics to compute in addition to the default ones.
    noise : {"group", "singletons", "nearest", "exclude"}, default="group"
        How rows labeled -1 are scored against the classes.
    seed : int, default=0
        The random seed of the fit.
    quick : bool, default=False
        Whether to fit once, without stability or other values of k.
    split : int, list of int or dict, optional
        The clusters to subdivide, in order. A dict also gives the number of parts of each.
    name : dict of int to str, optional
        Names for clusters, by their number after `split`.
    weight : dict of str to float, optional
        Factors by which columns are multiplied after the scaling.
    rules : path, optional
        A file to write `Clusters.rules_sql` to.
    no_rows : bool, default=False
        Whether the summaries, reports and model disclose no row and no cluster of fewer than 5 rows.
    **reading
        The options that read `table`: `label`, `id`, `features`, `ignore`, `missing`, `sheet` and so on.

    Returns
    -------
    Clusters
        The labels, profiles and validation. Each is computed on first access.

    Examples
    --------
    >>> import kmx
    >>> kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2).labels.tolist()
    [0, 0, 0, 1, 1]
    """
    steps, metrics = [steps] if isinstance(steps, str) else steps, [metrics] if isinstance(metrics, str) else metrics
    step_specs = [(step, {}) if isinstance(step, str) else step for step in steps]
    refinements = parse_refinements(split, name, weight)
    request = build_request(algorithm, k, params, scale, step_specs, metrics, noise, seed, quick, refinements)
    analysis = analyze_file(read_input(table, _build_file_options(reading), request), request)
    result = Clusters(analysis.withhold_rows() if no_rows else analysis, table)
    if rules is not None:
        result.save(rules=rules)
    return result


class Clusters:
    """The result of `kmx.cluster`. It prints as a text summary, and displays as HTML in a notebook.

    Parameters
    ----------
    analysis : Analysis
        The analysis that `kmx.cluster` computed.
    table : DataFrame, array-like or path
        The input, whose index labels the rows.

    Examples
    --------
    >>> import kmx
    >>> result = kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2)
    >>> result.n_clusters, result.profiles["size"].tolist()
    (2, [3, 2])
    """

    def __init__(self, analysis: Analysis, table: Any) -> None:
        self._analysis, self._index = analysis, _get_index(table)
        self._inputs = [Path(table).absolute()] if isinstance(table, str | Path) else []

    @property
    def n_clusters(self) -> int:
        """The number of clusters, excluding noise."""
        return self._analysis.clustering.n_clusters

    @property
    def verdict(self) -> str:
        """One of "clear", "useful", "weak", "none" and "unchecked"."""
        return self._analysis.verdict

    @property
    def structure(self) -> str | None:
        """One of "separate", "overlapping" and "none"; None if it was not assessed."""
        return self._analysis.validation.structure

    @property
    def stability(self) -> float | None:
        """The mean adjusted Rand index against refits on subsamples; None if it was not measured."""
        stability = self._analysis.validation.stability
        return stability.overall if stability else None

    @property
    def preparation(self) -> list[str]:
        """One sentence for each preprocessing step that changed the data."""
        return self._analysis.clustering.preprocessed.pipeline.descriptions

    @property
    def notes(self) -> list[str]:
        """The notes on the input and the fit, followed by the caveats on the clusters."""
        return [*self._analysis.notes, *text.list_advice(self._analysis)]

    @property
    def metrics(self) -> dict[str, float | None]:
        """The value of each metric by name; None where it is undefined."""
        return {name: None if isinstance(value, str) else value for name, value in self._analysis.scores.items()}

    @cached_property
    def labels(self) -> pd.Series:
        """The cluster of each row, with the index of the input; -1 for noise and dropped rows."""
        return _build_row_frame(self._analysis.file, self._analysis.clustering.labels, {}, self._index)["cluster"]

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The cluster, its name if any is named, the confidence and the outlier flag of each row of the input."""
        analysis, clustering = self._analysis, self._analysis.clustering
        details = build_name_column(clustering.labels, clustering.names) | analysis.build_detail_columns()
        return _build_row_frame(analysis.file, clustering.labels, details, self._index)

    @property
    def names(self) -> list[str]:
        """The name of each cluster; empty where none was given."""
        return self._analysis.clustering.names

    @cached_property
    def rules(self) -> pd.DataFrame:
        """The leaves of a decision tree for the clusters: `cluster`, `text`, `n_rows` and `precision`."""
        import pandas as pd

        rule_set = self._analysis.rules
        return pd.DataFrame(rule_set.rules if rule_set else [], columns=["cluster", "text", "n_rows", "precision"])

    @property
    def rules_accuracy(self) -> float | None:
        """The fraction of the rows to which `rules` give their cluster; None if there are no rules."""
        return self._analysis.rules.accuracy if self._analysis.rules else None

    @property
    def rules_sql(self) -> str | None:
        """`rules` as a SELECT statement on the table `data`, for SQLite and PostgreSQL."""
        return self._analysis.rules.sql if self._analysis.rules else None

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """The size, share, stability, description, traits and typical rows of each cluster."""
        return _build_frame(tables.build_profile_sheet(self._analysis))

    @cached_property
    def breakdown(self) -> pd.DataFrame:
        """The overall and per-cluster value of each column, the most discriminative first."""
        return _build_frame(tables.build_breakdown_sheet(self._analysis))

    @cached_property
    def k_table(self) -> pd.DataFrame:
        """The silhouette, squared error, stability, smallest cluster size and deciding score for each k."""
        frame = _build_frame(tables.build_k_sheet(self._analysis))
        return frame.astype(dict.fromkeys(["silhouette", "sse", "stability", "score"], float))

    @cached_property
    def _model(self) -> Model:
        return restore_model(build_model_document(self._analysis))

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to the object that `kmx cluster --json` prints.

        Returns
        -------
        dict
            JSON values, with None in place of NaN and infinity.

        Examples
        --------
        >>> import kmx
        >>> kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2).to_dict()["sizes"]
        [3, 2]
        """
        return build_clustering_json(self._analysis)

    def assign(self, table: Any, **reading: Any) -> pd.DataFrame:
        """Predict the cluster of each row of `table`, as `kmx assign` does.

        Parameters
        ----------
        table : DataFrame, array-like or path
            New rows with the same features, matched by name, or by position if there is no header.
        **reading
            The options that read `table`, such as `missing` and `sheet`.

        Returns
        -------
        DataFrame
            The columns `cluster`, `name` if any is named, `unusual`, `flags` and `confidence`, with the index of
            `table`. Its ``attrs["drift"]`` is the `drift` of `kmx assign --json`.

        Warns
        -----
        UserWarning
            If a column has shifted.

        Examples
        --------
        >>> import kmx
        >>> result = kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2)
        >>> result.assign([[9, 8], [1, 1]])["cluster"].tolist()
        [1, 0]
        """
        assignment = assign_rows(self._model, table, _build_file_options(reading))
        details = build_name_column(assignment.labels, self.names) | assignment.build_detail_columns()
        frame = _build_row_frame(assignment.file, assignment.labels, details, _get_index(table))
        frame.attrs["drift"] = build_drift_json(assignment.drift)
        if shifts := assignment.drift.columns:
            warnings.warn(" ".join(shift.text for shift in shifts[:_MAX_WARNED_SHIFTS]), stacklevel=2)
        return frame

    def explain(self, row: Any, table: Any = None, **reading: Any) -> Explanation:
        """Say why a row is in its cluster and which cluster is next nearest, as `kmx explain` does.

        Parameters
        ----------
        row : label or str
            A label in the index of a DataFrame, a position from 0 in an array, or a name as `--row` takes it.
        table : DataFrame, array-like or path, optional
            New rows that contain `row`. The default is the clustered ones.
        **reading
            The options that read `table`.

        Returns
        -------
        Explanation
            It prints as sentences.

        Examples
        --------
        >>> import kmx
        >>> kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2).explain(3).cluster
        1
        """
        if table is None:
            assignment, index, is_file = assign_file(self._model, self._analysis.file), self._index, bool(self._inputs)
        else:
            assignment = assign_rows(self._model, table, _build_file_options(reading))
            index, is_file = _get_index(table), isinstance(table, str | Path)
        labels = [] if is_file else range(assignment.file.table.n_rows) if index is None else index.tolist()
        if labels.count(row) == 1:
            return explain_row(assignment, labels.index(row), row if isinstance(row, str) else f"Row {row}")
        return explain_row(assignment, *find_row(assignment.file, str(row)))

    def save(
        self,
        output: Path | str | None = None,
        *,
        plot: Path | str | None = None,
        report: Path | str | None = None,
        model: Path | str | None = None,
        rules: Path | str | None = None,
        overwrite: bool = False,
        details: bool | None = None,
        rows: bool = True,
        report_values: bool = False,
    ) -> list[str]:
        """Write the files of `-o`, `--plot`, `--report`, `--save-model` and `--rules`.

        Parameters
        ----------
        output : path, optional
            The input rows with their clusters: .csv, .tsv, .csv.gz, .xlsx or .parquet.
        plot : path, optional
            The scatter plot, such as .png, .svg or .pdf.
        report : path, optional
            The self-contained HTML report.
        model : path, optional
            The JSON model for `kmx assign`.
        rules : path, optional
            The rules as SQL.
        overwrite : bool, default=False
            Whether to replace an edited file without a backup in `kept/`, a workbook with sheets that kmx did not
            write, or a table with `model`.
        details : bool, optional
            Whether `output` gets the confidence and outlier columns. By default it does for auto.
        rows : bool, default=True
            False is `--no-rows`: no file but `output` discloses a row or a small cluster.
        report_values : bool, default=False
            Whether `report` holds the values of the rows too.

        Returns
        -------
        list of str
            The messages that the command would print.

        Examples
        --------
        >>> import pathlib, tempfile, kmx
        >>> result = kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     messages = result.save(path := pathlib.Path(directory, "clustered.csv"), details=False)
        ...     path.read_text().splitlines()[:2]
        ['column 1,column 2,cluster', '0,0,0']
        """
        analysis = self._analysis if rows else self._analysis.withhold_rows()
        paths = (None if path is None else Path(path) for path in (output, plot, report, model, rules))
        output, plot, report, model, rules = paths
        targets = OutputTargets(
            output, plot, report, model, overwrite, details, analysis.show_rows, report_values, rules=rules
        )
        targets.validate_paths(self._inputs)
        targets.validate_formats(self._analysis.file)
        return list(targets.write_analysis(analysis))

    def build_report(self, *, rows: bool = True, report_values: bool = False) -> NotebookReport:
        """Build the interactive report, which a notebook displays as the last value of a cell.

        Parameters
        ----------
        rows : bool, default=True
            Whether it draws and names individual rows.
        report_values : bool, default=False
            Whether it holds the values of the rows too. The notebook's file then does.

        Returns
        -------
        NotebookReport
            An object that displays as HTML.

        Examples
        --------
        >>> import kmx
        >>> result = kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2)
        >>> result.build_report(report_values=True).html.startswith("<iframe")
        True
        """
        from kmx.analysis.alternatives import iterate_alternatives
        from kmx.report.analysis.page import render_notebook_report

        analysis = self._analysis if rows else self._analysis.withhold_rows()
        if report_values and not analysis.show_rows:
            raise KmxError("report_values=True needs rows=True.", "Remove one of the two.")
        return render_notebook_report(analysis, iterate_alternatives(analysis), show_values=report_values)

    def __repr__(self) -> str:
        return text.format_summary(self._analysis)

    def _repr_html_(self) -> str:
        return self.build_report().html


def _build_file_options(reading: Mapping[str, Any]) -> FileOptions:
    option_names = [field.name for field in fields(FileOptions)]
    for name in reading.keys() - option_names:
        choices = [*option_names, "k", *(cluster.__kwdefaults__ or ())]
        raise KmxError(f"There is no option '{name}'.", suggest_name(name, choices))
    if (missing := reading.get("missing")) not in (None, *_MISSING_OPTIONS):
        raise KmxError(f"missing has no option {missing!r}.", suggest_name(missing, _MISSING_OPTIONS))
    options: dict[str, Any] = {name: list(value) if np.ndim(value) else value for name, value in reading.items()}
    return FileOptions(**options)


def _get_index(table: Any) -> Any:
    return table.index if hasattr(table, "iloc") else None


def _build_frame(sheet: Sheet) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(sheet[1:], columns=sheet[0]).set_index(sheet[0][0])


def _build_row_frame(file: LoadedFile, labels: Ints, details: Mapping[str, Any], index: Any) -> pd.DataFrame:
    """Return `labels` and `details` for every row of `file`, dropped ones included, under `index`."""
    import pandas as pd

    frame = pd.DataFrame({"cluster": labels, **details}, np.flatnonzero(file.row_mask))
    if not file.row_mask.all():
        defaults = {"cluster": OUTLIER, "confidence": np.nan, "unusual": False, "flags": "", "name": ""}
        all_rows = pd.RangeIndex(len(file.row_mask))
        frame = pd.DataFrame({name: frame[name].reindex(all_rows, fill_value=defaults[name]) for name in frame})
    return frame.set_axis(pd.RangeIndex(len(frame)) if index is None else index)
