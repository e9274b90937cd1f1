"""The rerun instructions of an archive."""

import hashlib
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from jinja2 import Template

from kmx import __version__
from kmx.datasets.description import DatasetDescription
from kmx.report.records import Study
from kmx.report.tables.markdown import escape_markdown


def render_readme(
    study: Study,
    *,
    working_directory: Path,
    config_argument: str,
    results_directory: Path,
    datasets: Iterable[DatasetDescription],
    withheld_files: Mapping[Path, Path],
    requirements: Iterable[str],
) -> str:
    """Render README.md. All paths are in the archive, except the values of `withheld_files`."""
    text = Path(__file__).with_name("README.md.j2").read_text("utf-8")
    rows = ((d.name, d.format_size(), d.terms, ", ".join(citation.key for citation in d.citations)) for d in datasets)
    return Template(text, trim_blocks=True, keep_trailing_newline=True).render(
        title=escape_markdown(study.title),
        kmx_version=__version__,
        python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
        working_directory=_quote_argument(working_directory.as_posix()),
        config_argument=_quote_argument(config_argument),
        results_directory=escape_markdown(results_directory.as_posix()),
        failure_count=sum(outcome.status == "failed" for _, outcome in study.results),
        requirements=[*map(escape_markdown, requirements)],
        withheld_files=[(escape_markdown(name.as_posix()), _hash_file(path)) for name, path in withheld_files.items()],
        datasets=[[*map(escape_markdown, row)] for row in rows],
    )


def _quote_argument(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
