"""The study pipeline, from a config to result files or DataFrames."""

import warnings
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from kmx.config.figures import get_figure_formats
from kmx.config.loading import ConfigSource
from kmx.execution.lock import lock_output_directory
from kmx.execution.runner import execute_runs
from kmx.execution.store import STORE_FILE
from kmx.formatting.escaping import encode_file_stem
from kmx.persistence.results import LOCAL_RESULTS_FILE, RESULTS_FILE
from kmx.plan import Plan
from kmx.records import Outcome
from kmx.report.assemble import make_study
from kmx.report.figures.cache import import_renderers
from kmx.report.pages.study import render_report_files
from kmx.report.records import Study
from kmx.report.summary import Summary
from kmx.report.tables.sheets import sort_results
from kmx.study import contents
from kmx.study.dependencies import collect_package_versions, merge_versions
from kmx.study.output_directory import OutputDirectory
from kmx.study.planning import build_plan
from kmx.study.results import Results, build_results


def get_output_path(plan: Plan, out: str | PathLike[str]) -> Path:
    return Path(out) / encode_file_stem(plan.config.name)


def compute_outcomes(plan: Plan, store_path: Path | None = None, **options: Any) -> list[Outcome]:
    """Execute the runs of `plan`, passing `store_path` and `options` to `execute_runs`."""
    metrics, time_limit = list(plan.metrics.values()), plan.config.header.time_limit
    runs = plan.independent_runs
    if plan.variant_runs:
        options["build_dependent_runs"] = lambda outcomes: Summary(plan, outcomes).runs[len(runs) :]
    outcomes = execute_runs(runs, metrics, store_path=store_path, time_limit=time_limit, **options)
    # Tables use the times as timings.csv rounds them, so that `kmx check` can rebuild them.
    return [contents.replace_seconds(outcome, outcome.seconds) for outcome in outcomes]


def write_study(directory: OutputDirectory, **options: Any) -> tuple[Study, list[str]]:
    """Execute the runs that the store of `directory` lacks, write all files, and return the study and notices."""
    plan = directory.plan
    with lock_output_directory(directory.path, options.get("on_notice")):
        # Another command may have written there while this one waited for the lock.
        directory.inspect_files()
        # Importing matplotlib takes about as long as starting a worker.
        on_start = partial(import_renderers, get_figure_formats(plan.config))
        study = make_study(plan, compute_outcomes(plan, directory.path / STORE_FILE, on_start=on_start, **options))
        versions = collect_package_versions(plan, directory.path / STORE_FILE)
        study = replace(study, provenance=merge_versions(study.provenance, versions))
        deterministic, volatile = contents.render_deterministic_files(study), contents.render_volatile_files(study)
        volatile[LOCAL_RESULTS_FILE] = contents.render_local_results(study, deterministic[RESULTS_FILE])
        report = render_report_files(plan, study, directory.read_unmodified_file)
        return study, directory.write_files(deterministic, volatile, report, contents.list_selected_combinations(study))


def run(
    config: ConfigSource,
    out: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    fail_fast: bool = False,
) -> Results:
    """Run a study and return its runs and tables as DataFrames.

    Parameters
    ----------
    config : str, path-like or dict
        A YAML file, the name of a bundled config, or a config's values. In a dict, file names are relative to the
        working directory, a data set may be ``{name, X, y}``, and `use` may be a class.
    out : str or path-like, optional
        Write the result files into ``out/<name>/`` and resume from the store there. By default nothing is written.
    jobs : int, optional
        The number of concurrent runs. By default one per core, or the cluster's capacity.
    scheduler : str, optional
        The address or scheduler file of a Dask cluster to run on.
    fresh : bool, default=False
        Recompute the runs that are already stored.
    fail_fast : bool, default=False
        Skip the unfinished runs after the first failure.

    Returns
    -------
    Results
        The `runs`, `tables`, `claims` and `labels`. A failed run raises nothing: see its `status` and `message`.

    Examples
    --------
    >>> import kmx
    >>> results = kmx.run({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 3})
    >>> results.runs["status"].tolist()
    ['ok', 'ok', 'ok']
    """
    plan = build_plan(config)
    options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "fresh": fresh, "fail_fast": fail_fast}
    if out is None:
        study = make_study(plan, compute_outcomes(plan, **options))
    else:
        study, notices = write_study(OutputDirectory(plan, get_output_path(plan, out)), **options)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
    labels = [outcome.labels for _, outcome in sort_results(study.reported_results)]
    return build_results(contents.build_results_record(study), labels)
