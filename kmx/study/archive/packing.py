"""Assembling and writing the archive of a study."""

import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kmx.config.loading import find_config
from kmx.config.redaction import redact_paths
from kmx.errors import KmxError
from kmx.execution.inputs import Inputs
from kmx.execution.store import STORE_FILE
from kmx.formatting.phrases import format_list
from kmx.persistence.manifest import MANIFEST_FILE, read_manifest
from kmx.plan import Plan
from kmx.records import CallableReference
from kmx.report.bibtex import render_bibtex
from kmx.report.pages.study import render_report_files
from kmx.report.records import Study
from kmx.study.archive.citations import collect_method_citations, describe_public_datasets
from kmx.study.archive.environment import collect_environment, list_package_files
from kmx.study.archive.files import build_plan_with_reads, collect_study_files, is_code_file, list_private_datasets
from kmx.study.archive.layout import ArchiveLayout
from kmx.study.archive.readme import render_readme
from kmx.study.dependencies import list_packages, list_references, load_recorded_inputs
from kmx.study.output_directory import OutputDirectory
from kmx.study.pipeline import get_output_path, write_study
from kmx.study.planning import build_plan
from kmx.system.atomic import check_writable, replace_atomically

type Members = dict[Path, Path | bytes]
"""The source file or content of each file, by its path in the archive."""
type ProgressFactory = Callable[[Plan], AbstractContextManager[dict[str, Any]]]
"""Returns a context that yields the callbacks of `execute_runs` for a plan."""

_RESULTS_DIRECTORY = "results"


def archive(
    config: str | PathLike[str],
    output: str | PathLike[str],
    *,
    out: str | PathLike[str] = _RESULTS_DIRECTORY,
    include_data: bool = False,
    jobs: int | None = None,
) -> Path:
    """Pack a study into a ZIP file from which a reader can rerun and check it.

    The study's results are first brought up to date, as by `kmx.run`. The archive contains them, the config, your
    code, pinned package versions, citations as BibTeX, and instructions.

    Parameters
    ----------
    config : str or path-like
        A YAML file, or the name of a bundled config.
    output : str or path-like
        The ZIP file to write.
    out : str or path-like, default="results"
        The study's result files are in ``out/<name>/``.
    include_data : bool, default=False
        Also pack your data files, and the figures that show their rows.
    jobs : int, optional
        The number of concurrent runs. By default one per core.

    Returns
    -------
    pathlib.Path
        The path of the archive.

    Examples
    --------
    >>> import pathlib, tempfile, zipfile
    >>> import kmx
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     config = pathlib.Path(directory, "demo.yaml")
    ...     _ = config.write_text("{datasets: [iris], algorithms: [kmeans], seeds: 1, draw_rows: false}")
    ...     path = kmx.archive(config, f"{directory}/demo.zip", out=directory)
    ...     with zipfile.ZipFile(path) as file:
    ...         print("results/demo/runs.csv" in file.namelist())
    True
    """
    if isinstance(config, Mapping):
        raise KmxError("An archive needs a config file; got a dict.", "Save the config as YAML, and pass its path.")
    for notice in write_archive(config, Path(output), Path(out), include_data=include_data, jobs=jobs):
        warnings.warn(notice, stacklevel=2)
    return Path(output)


def write_archive(
    config: str | PathLike[str],
    output: Path,
    out: Path,
    *,
    include_data: bool,
    jobs: int | None,
    show_progress: ProgressFactory = lambda _: nullcontext({}),
) -> list[str]:
    """Update the results of `config` under `out`, write the archive `output`, and return notices for the user."""
    if output.suffix.lower() != ".zip":
        raise KmxError("The archive's name must end in .zip.", "Choose another name.", path=output)
    check_writable(output)
    config_path = (found := find_config(config)).parent.resolve() / found.name
    plan, planning_reads = build_plan_with_reads(config_path)

    def update_results(directory: OutputDirectory) -> tuple[Study, list[str]]:
        with show_progress(directory.plan) as callbacks:
            return write_study(directory, jobs=jobs, **callbacks)

    directory = OutputDirectory(plan, get_output_path(plan, out).absolute())
    study, notices = update_results(directory)
    recorded_inputs = load_recorded_inputs(list_references(plan), directory.path / STORE_FILE)
    environment = collect_environment(list_packages(recorded_inputs))
    files = collect_study_files(plan, planning_reads, recorded_inputs)
    if output.exists() and any(map(output.samefile, files.named | files.observed)):
        raise KmxError(
            "The study reads this file, and the archive would overwrite it.", "Choose another name.", path=output
        )
    layout = ArchiveLayout(config_path, files, environment.source_paths)
    sources = _map_sources(layout, files.named | files.observed, environment.source_paths)
    dataset_files = {spec.file for spec in plan.config.datasets}
    code = {name: path for name, path in sources.items() if path not in dataset_files and is_code_file(path)}
    config_text, is_rewritten = layout.rewrite_config()
    for path, text in {
        config_path: config_text.encode(),
        **{path: path.read_bytes() for path in code.values()},
    }.items():
        layout.reject_machine_paths(text, path)

    config_member: Members = {layout.map_path(config_path) or Path(): config_text.encode()}
    config_argument = layout.format_relative_path(config_path, layout.working_directory)
    working_directory = layout.map_path(layout.working_directory) or Path()
    results_directory = get_output_path(plan, working_directory / _RESULTS_DIRECTORY)
    with TemporaryDirectory(prefix="kmx-") as temporary:
        if is_rewritten:
            # Parameters appear in the result files, so these are written again from the archive's own config.
            staging = Path(temporary).resolve()
            _copy_members(
                {**sources, **config_member, results_directory / STORE_FILE: directory.path / STORE_FILE}, staging
            )
            staged_plan = build_plan(staging / working_directory / config_argument)
            directory = OutputDirectory(staged_plan, staging / results_directory)
            with chdir(staging / working_directory):
                study = _require_no_new_failure(study, update_results(directory)[0])
        results = _collect_results(directory, study, draws_private_rows=include_data)

    withheld = {} if include_data else {name: path for name, path in sources.items() if name not in code}
    datasets = describe_public_datasets(plan.config)
    citations = [*collect_method_citations(plan, study), *(c for dataset in datasets for c in dataset.citations)]
    readme = render_readme(
        study,
        working_directory=working_directory,
        config_argument=config_argument,
        results_directory=results_directory,
        datasets=datasets,
        withheld_files=withheld,
        requirements=_describe_requirements(recorded_inputs, layout.omitted_files),
    )
    generated = {
        "README.md": readme.encode(),
        "requirements.txt": "".join(f"{line}\n" for line in environment.requirements).encode(),
        "references.bib": render_bibtex(citations).encode(),
        **environment.wheels,
        **{str(results_directory / name): content for name, content in results.items()},
    }
    if conflicts := [path for name, path in sources.items() if str(name) in generated]:
        raise KmxError("The study reads this file, and the archive needs its name.", "Rename it.", path=conflicts[0])
    included = {name: path for name, path in sources.items() if name not in withheld}
    _write_zip(output, {**config_member, **included, **{Path(name): content for name, content in generated.items()}})
    if withheld:
        notices.append(
            f"Data files are not in the archive: {format_list([*map(str, withheld)])}. --include-data adds them."
        )
    if layout.omitted_files:
        names = format_list([*map(str, layout.omitted_files)])
        notices.append(f"Your code read files outside the project, which are not in the archive: {names}.")
    return notices


def _require_no_new_failure(original: Study, relocated: Study) -> Study:
    """Return `relocated`, or raise KmxError if one of its runs failed only after its paths were rewritten."""
    for (_, expected), (run, actual) in zip(original.results, relocated.results, strict=False):
        if expected.status == "ok" and actual.status == "failed":
            problem = f"With the archive's relative paths, {run.algorithm} fails: {actual.message}"
            raise KmxError(problem, "Keep the study's files in one directory tree, and use relative paths.")
    return relocated


def _map_sources(layout: ArchiveLayout, paths: set[Path], package_paths: list[Path]) -> dict[Path, Path]:
    """Return those of `paths` that belong to the study, and the code under `package_paths`, by path in the archive."""
    package_code = {path for root in package_paths for path in list_package_files(root) if is_code_file(path)}
    sources = {name: path for path in paths | package_code if (name := layout.map_package_path(path))}
    sources |= {name: path for path in paths if (name := layout.map_path(path))}
    return dict(sorted(sources.items()))


def _collect_results(directory: OutputDirectory, study: Study, *, draws_private_rows: bool) -> dict[str, bytes]:
    """Return the result files and the report of `directory`, by name. The store is omitted: centers can be rows."""
    plan, manifest = directory.plan, read_manifest(directory.path)
    assert manifest
    if not draws_private_rows:
        private = list_private_datasets(plan.config)
        datasets = {
            name: replace(dataset, redistributable=False) if name in private else dataset
            for name, dataset in plan.datasets.items()
        }
        figures = {
            key_path: entry
            for key_path, entry in plan.config.figures.items()
            if entry.show != "clusters" or not private & {*plan.config.expand_dataset_names(entry.datasets or datasets)}
        }
        plan = replace(plan, datasets=datasets, config=replace(plan.config, figures=figures))
    files = {name: (directory.path / name).read_bytes() for name in (MANIFEST_FILE, *manifest.file_names)}
    return files | render_report_files(plan, study, directory.read_unmodified_file)


def _describe_requirements(
    recorded_inputs: Mapping[CallableReference, Inputs], outside_files: list[Path]
) -> Iterator[str]:
    """Yield a phrase for each program, variable and file that the code uses and the archive cannot contain."""
    nouns = {"program": "the program", "variable": "the environment variable"}
    for name in sorted({name for inputs in recorded_inputs.values() for name in inputs}):
        kind, _, target = name.partition(" ")
        if kind in nouns:
            yield f"{nouns[kind]} {redact_paths(target)}"
    yield from (f"the file {path.name}, from outside the project" for path in outside_files)


def _copy_members(members: Members, root: Path) -> None:
    for name, source in members.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, Path):
            shutil.copy(source, root / name)
        else:
            (root / name).write_bytes(source)


def _write_zip(output: Path, members: Members) -> None:
    with (
        replace_atomically(output) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file,
    ):
        for name, source in sorted(members.items()):
            if isinstance(source, Path):
                file.write(source, name)
            else:
                file.writestr(name.as_posix(), source)
                file.getinfo(name.as_posix()).external_attr = 0o100644 << 16
