"""The commands `kmx cluster`, `kmx assign` and `kmx explain`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from kmx.readers import FileOptions

_PATH = click.Path(readable=False, path_type=Path)
_READING_OPTIONS = [
    click.option(
        "--missing",
        type=click.Choice(["stop", "drop", "mean", "median", "error"]),
        metavar="stop|drop|mean|median",
        help="How to handle missing and non-numeric cells.  [default: auto imputes missing ones, others stop]",
    ),
    click.option("--missing-codes", metavar="N,...", help="Numbers that denote a missing value, such as -99; or none."),
    click.option("--header", type=click.IntRange(0), metavar="LINE", help="Line of the column names; 0 for none."),
    click.option("--delimiter", metavar="CHAR", help="One character, tab or space."),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma", ".", ","]),
        metavar="point|comma",
        help="The decimal separator.",
    ),
    click.option("--encoding", metavar="NAME", help="Such as gbk, if not UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or position; or an array's name."),
    click.option(
        "--embedding-model",
        metavar="NAME|DIR",
        help="The ONNX model for --type COL=text.  [default: Xenova/all-MiniLM-L6-v2]",
    ),
    click.option("--transpose", is_flag=True, default=None, help="The file's columns are the samples."),
    click.option("--group-by", metavar="COL", help="One sample for each value of COL, from a long table or a log."),
]
_OUTPUT_OPTIONS = [
    click.option(
        "--output",
        "-o",
        type=_PATH,
        metavar="FILE",
        help="Write the rows with their clusters: .csv, .tsv, .csv.gz, .xlsx, .parquet, or - for standard output.",
    ),
    click.option(
        "--details/--no-details",
        default=None,
        help="Add each row's confidence and flags to -o.  [default: with auto]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace edited or foreign output files without a backup."),
]
_JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def _add_options(*options: Callable[..., Any]) -> Callable[..., Any]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


@click.command()
@click.argument("file", type=_PATH)
@click.option("-k", metavar="N|LOW-HIGH", help="The number of clusters, or a range for it.  [default: chosen]")
@click.option(
    "--algorithm",
    "-a",
    metavar="NAME",
    help="A name from `kmx list`, a dotted path or file.py:Class.  [default: auto]",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A parameter of the algorithm.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Seeds the algorithm; 0 by default.",
)
@click.option(
    "--scale",
    type=click.Choice(["auto", "none", "zscore", "minmax", "robust", "log"]),
    help="The feature scaling.  [default: auto for auto, none for others]",
)
@click.option(
    "--step",
    "steps",
    multiple=True,
    metavar="NAME[:KEY=VALUE,...]",
    help="A preprocessing step, such as pca:n_components=5.",
)
@click.option("--label", metavar="COL", help="True classes, used only to score and describe; or none.")
@click.option("--id", multiple=True, metavar="COL", help="A column that names rows; or none.")
@click.option("--features", multiple=True, metavar="COL,...", help="Cluster on these columns only.")
@click.option("--ignore", multiple=True, metavar="COL,...", help="Exclude these columns.")
@click.option(
    "--type",
    multiple=True,
    metavar="COL=TYPE",
    help="A column's type: numeric, binary, categorical, ordinal[:LEVEL,...], cyclic:PERIOD, geographic, duration, "
    "date, text or id.  [default: inferred]",
)
@click.option("--weight", multiple=True, metavar="COL=FACTOR", help="Multiply a column's weight after scaling.")
@click.option("--split", multiple=True, metavar="CLUSTER[=PARTS]", help="Subdivide a cluster; the others stay.")
@click.option("--name", multiple=True, metavar="CLUSTER=TEXT", help="Name a cluster in all outputs and the model.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Another score to print.")
@click.option("--noise-label", metavar="CLASS", help="The class that denotes noise.")
@click.option(
    "--noise",
    type=click.Choice(["group", "singletons", "nearest", "exclude"]),
    default="group",
    help="How cluster -1 is scored against the classes.  [default: group]",
)
@click.option("--quick", is_flag=True, help="Fit once: no stability, and no other values of k.")
@_add_options(*_READING_OPTIONS, *_OUTPUT_OPTIONS, _JSON_OPTION)
@click.option("--report", type=_PATH, metavar="FILE.html", help="Write an interactive HTML report, as one file.")
@click.option("--report-values", is_flag=True, help="Put the rows' values in the report too.")
@click.option("--plot", type=_PATH, metavar="FILE", help="Draw the clusters: .png, .svg or .pdf.")
@click.option("--no-rows", is_flag=True, help="Disclose no row and no small cluster, in any output but -o.")
@click.option("--rules", type=_PATH, metavar="FILE.sql", help="Print rules for the clusters, and write them as SQL.")
@click.option("--save-model", type=_PATH, metavar="FILE", help="Save the clusters as JSON, for `kmx assign`.")
def cluster(
    file: Path,
    k: str | None,
    algorithm: str | None,
    settings: tuple[str, ...],
    seed: int,
    scale: str | None,
    steps: tuple[str, ...],
    weight: tuple[str, ...],
    split: tuple[str, ...],
    name: tuple[str, ...],
    metrics: tuple[str, ...],
    noise: str,
    quick: bool,
    output: Path | None,
    details: bool | None,
    overwrite: bool,
    as_json: bool,
    report: Path | None,
    report_values: bool,
    plot: Path | None,
    no_rows: bool,
    rules: Path | None,
    save_model: Path | None,
    **reading: Any,
) -> None:
    """Cluster the rows of a file, and profile and validate the clusters.

    FILE is delimited text, a workbook, Parquet, Feather, JSON Lines, SPSS, Stata, ARFF, NumPy, MATLAB, AnnData,
    Matrix Market or LIBSVM, optionally gzipped; or - for standard input.
    COL is a column's name in any letter case, or its position from 1.
    """
    from kmx.analysis.analysis import analyze_file
    from kmx.analysis.fit import read_input
    from kmx.analysis.output.json_output import build_clustering_json
    from kmx.analysis.output.targets import OutputTargets
    from kmx.analysis.refinements import parse_refinements
    from kmx.analysis.request import build_request
    from kmx.cli import console
    from kmx.cli.cluster_display import show_clustering, show_rules

    _validate_streams(output, as_json)
    # The user's module may print on import.
    with redirect_stdout(sys.stderr):
        params, step_specs = _parse_parameters(settings, "--set"), [_parse_step(step) for step in steps]
        refinements = parse_refinements(split, name, weight)
        request = build_request(algorithm, k, params, scale, step_specs, metrics, noise, seed, quick, refinements)
    targets = OutputTargets(
        output, plot, report, save_model, overwrite, details, not no_rows, report_values, rules=rules
    )
    targets.validate_paths([file, *request.source_files])
    loaded = read_input(file, _build_file_options(reading), request)
    targets.validate_formats(loaded)
    console.enable_compile_notices()
    with _exit_on_external_error():
        analysis = analyze_file(loaded, request)
        analysis = analysis.withhold_rows() if no_rows else analysis
        messages = list(targets.write_analysis(analysis))
        if as_json:
            _print_json(build_clustering_json(analysis))
        else:
            summary_console = console.stderr_console if str(output) == "-" else console.stdout_console
            show_clustering(analysis, summary_console)
            if rules and analysis.rules:
                show_rules(analysis.rules, summary_console)
    _show_notices(messages)


@click.command()
@click.argument("model_file", metavar="MODEL", type=_PATH)
@click.argument("file", type=_PATH)
@_add_options(*_READING_OPTIONS, *_OUTPUT_OPTIONS, _JSON_OPTION)
def assign(
    model_file: Path,
    file: Path,
    output: Path | None,
    details: bool | None,
    overwrite: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Assign new rows to the clusters of a saved model, and report drift.

    MODEL comes from `kmx cluster --save-model`. FILE holds the same features, in any order, and is read as
    `kmx cluster` reads it.
    """
    from kmx.analysis.assignment import assign_rows
    from kmx.analysis.model import load_model
    from kmx.analysis.output.json_output import build_assignment_json
    from kmx.analysis.output.targets import OutputTargets
    from kmx.cli import console
    from kmx.cli.cluster_display import show_assignment

    _validate_streams(output, as_json)
    targets = OutputTargets(output, overwrite=overwrite, details=details)
    targets.validate_paths([model_file, file])
    console.enable_compile_notices()
    result = assign_rows(load_model(model_file), file, _build_file_options(reading))
    targets.validate_formats(result.file)
    messages = list(targets.write_assignment(result))
    if as_json:
        _print_json(build_assignment_json(result))
    else:
        show_assignment(result, console.stderr_console if str(output) == "-" else console.stdout_console)
    _show_notices(messages)


@click.command()
@click.argument("model_file", metavar="MODEL", type=_PATH)
@click.argument("file", type=_PATH)
@click.option("--row", required=True, metavar="NAME", help="The row's name or ID, or its location, such as 'line 7'.")
@click.option("--id", multiple=True, metavar="COL", help="The column that has NAME.  [default: any but a feature]")
@_add_options(*_READING_OPTIONS, _JSON_OPTION)
def explain(model_file: Path, file: Path, row: str, as_json: bool, **reading: Any) -> None:
    """Say why a row is in its cluster, and which cluster is next nearest.

    MODEL comes from `kmx cluster --save-model`. FILE is the clustered file, or any that `kmx assign` accepts.
    """
    import json

    from kmx.analysis.assignment import assign_rows
    from kmx.analysis.explanation import explain_row, find_row
    from kmx.analysis.model import load_model
    from kmx.analysis.output.json_output import build_explanation_json
    from kmx.cli import console
    from kmx.cli.cluster_display import show_explanation

    console.enable_compile_notices()
    assignment = assign_rows(load_model(model_file), file, _build_file_options(reading))
    explanation = explain_row(assignment, *find_row(assignment.file, row))
    if as_json:
        click.echo(json.dumps(build_explanation_json(explanation, assignment.model.names)))
    else:
        show_explanation(explanation, console.stdout_console)


def _parse_parameters(settings: Iterable[str], option: str) -> dict[str, Any]:
    from kmx.errors import KmxError

    parameters = {}
    for setting in settings:
        from kmx.config.document import parse_value

        key, _, value = (part.strip() for part in setting.partition("="))
        if not key or not value:
            raise KmxError(f"{option} expects KEY=VALUE, such as max_iter=500; got '{setting}'.")
        parameters[key] = parse_value(value)
    return parameters


def _parse_step(text: str) -> tuple[str, dict[str, Any]]:
    name, _, settings = text.partition(":")
    # A comma separates parameters only before KEY=, so that a value may be a list.
    return name.strip(), _parse_parameters(filter(None, re.split(r",(?=\s*\w+\s*=)", settings)), "--step")


def _build_file_options(reading: dict[str, Any]) -> FileOptions:
    from kmx.readers.options import FileOptions

    options: dict[str, Any] = {key: list(v) if isinstance(v, tuple) else v for key, v in reading.items() if v != ()}
    return FileOptions(**options)


def _validate_streams(output: Path | None, as_json: bool) -> None:
    if as_json and str(output) == "-":
        raise click.UsageError("--json and -o - both write to standard output. Give -o a file.")


@contextmanager
def _exit_on_external_error() -> Iterator[None]:
    """Exit with status 1 if external code fails; invalid input has status 2."""
    from kmx.analysis.fit import ExternalCodeError
    from kmx.cli.console import show_error

    try:
        yield
    except ExternalCodeError as error:
        show_error(str(error))
        sys.exit(1)


def _show_notices(sentences: Iterable[str], style: str = "dim") -> None:
    from kmx.cli.console import show_notice

    for sentence in sentences:
        show_notice(sentence, style)


def _print_json(summary: dict[str, Any]) -> None:
    import json

    _show_notices(summary["notes"], "yellow")
    click.echo(json.dumps(summary, default=str))


COMMANDS: list[click.Command] = [cluster, assign, explain]
