"""The output files of one command: validated together before the clustering, and written after it."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmx.analysis.features import has_rule_columns, has_vector_features
from kmx.analysis.output.rows import get_cluster_heading, validate_format, write_rows
from kmx.analysis.refinements import build_name_column
from kmx.errors import KmxError
from kmx.formatting.phrases import format_list
from kmx.readers.file_parsing import STANDARD_INPUT
from kmx.readers.loaded_file import LoadedFile
from kmx.records import Ints
from kmx.report.analysis.tables import build_workbook_sheets
from kmx.report.analysis.values import format_percent
from kmx.report.records import Sheet
from kmx.system.atomic import check_writable, remove_stale_temporary_files, write_file
from kmx.system.backups import BACKUP_DIRECTORY, preserve_edits

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis
    from kmx.analysis.assignment import Assignment

_PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".eps")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".gz")


def _protect_outputs[T](write: Callable[[Any, T], Iterator[str]]) -> Callable[[Any, T], Iterator[str]]:
    """Wrap the method `write` to remove stale temporary files, and to back up each edited target."""

    @wraps(write)
    def write_with_backups(targets: OutputTargets, result: T) -> Iterator[str]:
        notices: list[str] = []
        with ExitStack() as stack:
            for path in vars(targets).values():
                if isinstance(path, Path) and str(path) != STANDARD_INPUT:
                    for directory in (path.resolve().parent, path.parent / BACKUP_DIRECTORY):
                        remove_stale_temporary_files(directory)
                    stack.enter_context(preserve_edits(path, notices, targets.overwrite))
            yield from write(targets, result)
        yield from notices

    return write_with_backups


@dataclass(frozen=True)
class OutputTargets:
    rows: Path | None = None
    plot: Path | None = None
    report: Path | None = None
    model: Path | None = None
    overwrite: bool = False
    details: bool | None = None
    """Whether `rows` gets the confidence and flag columns. By default it does if the model detects outliers."""
    show_rows: bool = True
    """Whether `plot` and `report` draw and name individual rows."""
    show_values: bool = False
    """Whether `report` holds the cells of the rows."""
    rules: Path | None = None

    def validate_paths(self, inputs: Sequence[Path]) -> None:
        """Reject a path that cannot be written, or that would replace one of `inputs` or another output."""
        paths = [path for path in (self.rows, self.plot, self.report, self.model, self.rules) if path]
        paths = paths[1:] if str(self.rows) == STANDARD_INPUT else paths
        if any(str(path) == STANDARD_INPUT for path in paths):
            raise KmxError("Only -o can write to standard output.", "Name a file in place of -.")
        real_paths = _resolve_outputs(paths, inputs)
        if self.plot and self.plot.suffix.lower() not in _PLOT_SUFFIXES:
            problem = f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}; got '{self.plot.suffix}'."
            raise KmxError(problem, path=self.plot)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise KmxError(f"--report must end in .html; got '{self.report.suffix}'.", path=self.report)
        if self.rules and self.rules.suffix.lower() != ".sql":
            raise KmxError(f"--rules must end in .sql; got '{self.rules.suffix}'.", path=self.rules)
        if self.show_values and not (self.report and self.show_rows):
            raise KmxError("--report-values needs a report with rows.", "Give it with --report, and without --no-rows.")
        if self.model and not self.overwrite and self.model.suffix.lower() in _TABLE_SUFFIXES and self.model.exists():
            remedy = "End the model's name in .json, or replace the table with --overwrite."
            raise KmxError("--save-model would replace this table with JSON.", remedy, path=self.model)
        for real_path, path in real_paths.items():
            if real_paths.keys() & set(real_path.parents):
                raise KmxError("A parent directory of this path is another output.", "Name another file.", path=path)
            check_writable(path)

    def validate_formats(self, file: LoadedFile) -> None:
        """Reject an output that cannot represent the contents of `file`."""
        if file.dataset.pairwise and (self.plot or self.model or self.rules):
            raise KmxError("A similarity matrix has no coordinates.", "Remove --plot, --save-model and --rules.")
        if self.rules and not has_rule_columns(file):
            raise KmxError("Every feature comes from text or a vector, which a rule cannot test.", "Remove --rules.")
        if self.rows:
            validate_format(self.rows, file.table, self.overwrite)

    @_protect_outputs
    def write_analysis(self, analysis: Analysis) -> Iterator[str]:
        """Write `analysis` to each target, and yield the messages for the user."""
        if self.rows:
            has_details = analysis.clustering.detects_outliers if self.details is None else self.details
            sheets = build_workbook_sheets(analysis) if self.rows.suffix.lower() == ".xlsx" else {}
            details = build_name_column(analysis.clustering.labels, analysis.clustering.names)
            details |= analysis.build_detail_columns() if has_details else {}
            yield from _write_labels(self.rows, analysis.file, analysis.clustering.labels, details, sheets)
            if not self.show_rows:
                yield "-o holds every row, whatever --no-rows says."
        if self.plot:
            from kmx.report.analysis.figure import render_plot

            suffix = self.plot.suffix[1:].lower()
            write_file(self.plot, render_plot(analysis, [suffix]).files[suffix])
            yield f"Wrote {self.plot}."
        if self.report:
            from kmx.analysis.alternatives import iterate_alternatives
            from kmx.report.analysis.page import render_report

            page = render_report(analysis, iterate_alternatives(analysis), show_values=self.show_values)
            write_file(self.report, page)
            contents = " It draws and names rows; --report-values adds their values, and --no-rows omits them."
            if self.show_values:
                contents = " It holds the rows' values, so share it as you would them."
            yield f"Wrote {self.report}.{contents if self.show_rows else ''}"
        if self.model:
            from kmx.analysis.model_export import build_model_document
            from kmx.persistence.model_file import format_document

            document = build_model_document(analysis)
            write_file(self.model, format_document(document))
            warning = " It holds rows of your data, so share it as you would them." if document["holds_rows"] else ""
            if not self.show_rows and document["agreement"] < 1:
                warning = f" To hold no rows, it gives only {format_percent(document['agreement'])} their cluster."
            yield f"Wrote {self.model}; use it with `kmx assign`.{warning}"
        if self.rules:
            if (rule_set := analysis.rules) is None:
                problem = "There is no cluster to write rules for."
                if analysis.clustering.n_clusters and has_vector_features(analysis.file):
                    problem = "The clusters depend on text or a vector, which a rule cannot test."
                raise KmxError(problem, "Remove --rules.")
            write_file(self.rules, rule_set.sql)
            unreadable = format_list(rule_set.unreadable)
            warning = f" The rules omit {unreadable}, which SQL cannot read as kmx does." if unreadable else ""
            yield f"Wrote {self.rules}; it reads the table `data`.{warning}"

    @_protect_outputs
    def write_assignment(self, assignment: Assignment) -> Iterator[str]:
        """Write `assignment` to `rows`, and yield the messages for the user."""
        if self.rows:
            has_details = assignment.detects_outliers if self.details is None else self.details
            details = build_name_column(assignment.labels, assignment.model.names)
            details |= assignment.build_detail_columns() if has_details else {}
            yield from _write_labels(self.rows, assignment.file, assignment.labels, details, {})


def _write_labels(
    path: Path, file: LoadedFile, labels: Ints, details: Mapping[str, Any], sheets: Mapping[str, Sheet]
) -> Iterator[str]:
    write_rows(path, file, labels, details, sheets)
    if (heading := get_cluster_heading(file.table)) != "cluster":
        yield f"The input has a 'cluster' column, which is kept; the new one is '{heading}'."
    if str(path) != STANDARD_INPUT:
        yield f"Wrote {path}."


def _resolve_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> dict[Path, Path]:
    """Return `outputs` by real path. Reject duplicates, unwritable files, and any alias of one of `inputs`."""
    input_stats = []
    for path in inputs:
        with suppress(OSError, ValueError):
            input_stats.append(os.fstat(sys.stdin.fileno()) if str(path) == STANDARD_INPUT else path.stat())
    real_paths: dict[Path, Path] = {}
    for path in outputs:
        # Path.resolve would raise on a symlink loop.
        if (real_path := Path(os.path.realpath(path))) in real_paths:
            raise KmxError("This path is given for two outputs.", "Give each output its own file.", path=path)
        real_paths[real_path] = path
        try:
            status = (path if path.exists() else real_path).stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise KmxError(f"Cannot write: {error.strerror}.", "Name another path.", path=path) from error
        if any(os.path.samestat(status, input_stat) for input_stat in input_stats):
            raise KmxError("This is the input, which would be overwritten.", "Name another file.", path=path)
        if not stat.S_ISREG(status.st_mode):
            raise KmxError("This is not a regular file.", "Name a file; `-o -` is standard output.", path=path)
        # The mode is checked too, since os.access always succeeds for the superuser.
        if not status.st_mode & 0o222 or not os.access(real_path, os.W_OK):
            raise KmxError("This file is write-protected.", "Name another file, or make it writable.", path=path)
    return real_paths
