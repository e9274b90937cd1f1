"""Commands for studies."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from kmx.plan import Plan

_STARTER_CONFIG = """\
# Run this with: kmx run {file}
# `kmx list` shows every algorithm, parameter, step, metric and data set.
seeds: 10                     # runs of each algorithm on each data set
reference: k-means            # the algorithm that the others are tested against
defaults: {{scale: zscore}}     # for every data set that does not set it

datasets:
  - iris
  - wine
  # Your own files (CSV, xlsx, Parquet, .mat, ...), relative to this config:
  # - {{name: plants, file: plants.csv, label: species}}
  # - {{files: "sets/*.csv"}}
  # One data set for each value of a setting:
  # - {{name: noisy, use: wine, sweep: {{added_noise: [0, 0.5, 1]}}}}

algorithms:                   # n_clusters defaults to each data set's class count
  - {{name: k-means, use: kmeans}}
  - {{name: After PCA, use: kmeans, steps: [{{use: pca, params: {{n_components: 2}}}}]}}
  - auto                      # chooses the number of clusters
  # More of kmx's and scikit-learn's, by name:
  # - sa-kmeans
  # - {{name: Random starts, use: kmeans, params: {{init: random}}}}
  # - ap
  # - ward
  # - {{use: dbscan, grid: {{eps: {{from: 0.5, to: 3, step: 0.5}}}}, select: ari}}
  # Any scikit-learn-style class, by dotted path or from your own file:
  # - {{name: Mine, use: "mine.py:MyClusterer"}}

metrics: [ari, accuracy, silhouette]
"""

_configs_argument = click.argument("configs", nargs=-1, required=True, metavar="CONFIG...")
_out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    metavar="DIR",
    help="A study's files are in DIR/<name>/.  [default: results]",
)
_jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Number of concurrent runs.  [default: all cores]"
)


def _build_plans(configs: tuple[str, ...]) -> list[Plan]:
    """Build the plans of all `configs` first, so that no run starts if any config is invalid."""
    from kmx.errors import KmxError, ValidationErrors
    from kmx.study.planning import build_plan

    plans: dict[str, Plan] = {}
    errors = []
    for source in dict.fromkeys(configs):
        try:
            plan = build_plan(source)
            config = plan.config
            if config.name.casefold() in plans:
                raise KmxError(f"Two configs are named '{config.name}'.", "Give each its own 'name'.", source)
            plans[config.name.casefold()] = plan
        except KmxError as error:
            errors.append(error)
    if errors:
        raise ValidationErrors(errors)
    return list(plans.values())


@click.command()
@_configs_argument
@_out_option
@_jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option("--fresh", is_flag=True, help="Recompute the runs that are already stored.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failed run.")
def run(configs: tuple[str, ...], out: Path, **options: Any) -> None:
    """Run studies and write their tables and report.

    CONFIG is a YAML file, or the name of a bundled config (see `kmx list`). A rerun computes only the missing runs.
    """
    plans = _build_plans(configs)

    from kmx.cli.console import show_notice
    from kmx.cli.display import show_progress, show_study
    from kmx.study.output_directory import OutputDirectory
    from kmx.study.pipeline import get_output_path, write_study

    # Every directory is inspected before the first run.
    directories = [OutputDirectory(plan, get_output_path(plan, out)) for plan in plans]
    failure_count = 0
    for directory in directories:
        try:
            with show_progress(directory.plan) as callbacks:
                study, notices = write_study(directory, **options, **callbacks)
        except KeyboardInterrupt:
            show_notice("Finished runs are stored; `kmx run` without --fresh resumes from there.")
            raise
        show_study(study)
        for notice in notices:
            show_notice(notice)
        page = directory.path / "report.html"
        show_notice(f"Tables are in {directory.path}; open {page} for everything on one page.", "green")
        failure_count += sum(outcome.status == "failed" for _, outcome in study.results)
        if failure_count and options["fail_fast"]:
            break
    if failure_count:
        show_notice(f"Failed runs: {failure_count:,}. report.html gives each reason, and a rerun retries them.", "red")
        sys.exit(1)


@click.command()
@_configs_argument
@_out_option
@_jobs_option
def check(configs: tuple[str, ...], out: Path, jobs: int | None) -> None:
    """Recompute studies and compare them with their result files.

    Uses no stored run and changes nothing. Exits with 1 if a cell differs, is missing or is extra.
    """
    plans = _build_plans(configs)

    from kmx.cli import console
    from kmx.cli.display import show_progress
    from kmx.study.check import TOLERANCE_NOTICE, check_directory
    from kmx.study.pipeline import compute_outcomes, get_output_path

    is_passing = True
    for plan in plans:
        directory = get_output_path(plan, out)
        if directory.is_dir():
            with show_progress(plan) as callbacks:
                outcomes = compute_outcomes(plan, jobs=jobs, **callbacks)
            differences, file_count = check_directory(plan, outcomes, directory)
            verdict = f"{len(differences):,} difference(s)" if differences else f"all {file_count} files match"
            is_passing &= not differences and all(outcome.status != "failed" for outcome in outcomes)
        else:
            differences, verdict, is_passing = [], "the directory is missing; `kmx run` writes it", False
        for line in [*differences, f"{directory}: {verdict}."]:
            console.stdout_console.print(console.escape_text(line), soft_wrap=True)
    console.show_notice(TOLERANCE_NOTICE, "dim")
    sys.exit(0 if is_passing else 1)


@click.command()
@click.argument("config")
@click.option(
    "--output", "-o", required=True, type=click.Path(path_type=Path), metavar="FILE.zip", help="The archive to write."
)
@click.option("--include-data", is_flag=True, help="Also pack your data files, and the figures that show their rows.")
@_out_option
@_jobs_option
def archive(config: str, output: Path, **options: Any) -> None:
    """Pack a study so that a reader can rerun and check it.

    Brings the results up to date as `kmx run` does, and packs them with the config, your code, pinned package
    versions, citations as BibTeX, and instructions.
    """
    from kmx.cli.console import show_notice
    from kmx.cli.display import show_progress
    from kmx.study.archive.packing import write_archive

    for notice in write_archive(config, output, **options, show_progress=show_progress):
        show_notice(notice)
    show_notice(f"Wrote {output}. Its README.md explains how to rerun the study.", "green")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="config.yaml")
def init(file: Path) -> None:
    """Write a short config to start from (default: config.yaml)."""
    import shlex

    from kmx.cli.console import show_notice
    from kmx.errors import KmxError
    from kmx.system.atomic import write_file

    if file.exists() or file.is_symlink():
        raise KmxError("The file already exists.", "Choose another name: kmx init NAME.yaml", path=file)
    write_file(file, _STARTER_CONFIG.format(file=shlex.quote(" ".join(file.name.split()))))
    show_notice(f"Wrote {file}. Run it with: kmx run {shlex.quote(str(file))}", "green")


@click.command("list")
@click.argument("topic", required=False)
def list_components(topic: str | None) -> None:
    """Show the algorithms, metrics, data sets and bundled configs.

    TOPIC limits the output to algorithms, steps, metrics, datasets, configs or one algorithm, such as ap.
    """
    from kmx.cli.listing import show_listing

    show_listing(topic)


COMMANDS: list[click.Command] = [run, check, archive, init, list_components]
