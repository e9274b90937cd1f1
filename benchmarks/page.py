"""Measured rows as Markdown, in the marked sections of the performance page."""

import inspect
import math
import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from itertools import chain, groupby
from pathlib import Path
from types import ModuleType

import psutil

from benchmarks.harness import Observation, Row, Scores
from kmx.system.atomic import write_file

PERFORMANCE_PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
_SPEED_HEADER = "| Case | kmx | Fastest peer | Speed | Memory | Result |\n|---|---|---|---|---|---|"


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _format_cells(row: Row) -> list[str]:
    if isinstance(row, Observation):
        return [row.name, "", "", "", "", row.value]
    if isinstance(row, Scores):
        return [row.name, *("" if math.isnan(value) else f"{value:.3f}" for value in row.values.values())]
    speed = row.peer_seconds / row.seconds
    # Less than a few megabytes is the allocator's noise.
    memory = f"{row.peak_bytes / row.peer_peak_bytes:.2g}" if row.peer_peak_bytes > 5e6 else ""
    peer = f"{row.peer}, {_format_duration(row.peer_seconds)}"
    ratio = f"{speed:.0f}" if speed >= 10 else f"{speed:.1f}" if speed >= 1 else f"{speed:.2g}"
    return [row.name, _format_duration(row.seconds), peer, f"**{ratio}x**", memory, row.answer]


def _join_cells(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_row(row: Row) -> str:
    return _join_cells(_format_cells(row))


def _format_scores(rows: list[Row]) -> str:
    """Return one table for each heading of the `Scores` in `rows`, followed by their `Observation`s as sentences."""
    blocks = []
    scores = [row for row in rows if isinstance(row, Scores)]
    for headings, group in groupby(scores, lambda row: [row.heading, *row.values]):
        blocks.append("\n".join([_join_cells(headings), "|---" * len(headings) + "|", *map(format_row, group)]))
    blocks.append(" ".join(f"{row.name}: {row.value}." for row in rows if isinstance(row, Observation)))
    return "\n\n".join(blocks)


def write_rows(module: ModuleType, rows: list[Row], module_order: Sequence[str]) -> None:
    """Replace the figures of the benchmark `module` with `rows`: its own section, or its group in the speed table."""
    name = module.__name__.rpartition(".")[2]
    if f"<!-- {name} -->" in PERFORMANCE_PAGE.read_text():
        write_section(name, f"{inspect.getdoc(module)}\n\n{_format_scores(rows)}")
        return
    groups = read_speed_groups()
    groups[name] = [_join_cells([f"**[{module.TITLE}](../benchmarks/{name}.py)**", *[""] * 5]), *map(format_row, rows)]
    write_section("speed", "\n".join(chain([_SPEED_HEADER], *(groups.get(other, ()) for other in module_order))))


def read_speed_groups() -> dict[str, list[str]]:
    """Return the lines of the speed table by benchmark module, each group starting with its title row."""
    table = PERFORMANCE_PAGE.read_text().partition(_SPEED_HEADER)[2].partition("<!--")[0]
    groups: dict[str, list[str]] = {}
    for line in table.strip().splitlines():
        if title := re.match(r"\| \*\*\[.*/(\w+)\.py\)", line):
            lines = groups[title[1]] = []
        lines.append(line)
    return groups


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = ", AVX-512" if "avx512f" in text else ", AVX2" if "avx2" in text else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn", "pandas"))
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}{vectors}) with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, {libraries}."
    )


def write_section(name: str, text: str) -> None:
    """Replace the text between the markers called `name`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = PERFORMANCE_PAGE.read_text().partition(opening)
    after = rest.partition(closing)[2]
    write_file(PERFORMANCE_PAGE, f"{before}{opening}\n{text}\n{closing}{after}")
