"""Rendering of charts to files, with reuse of unchanged files."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from kmx.report.figures.charts import Chart
from kmx.report.figures.rendered import RenderedFigure

PreviousFileReader = Callable[[str], bytes | None]
"""Returns the content of a path in the output directory, or None if it is missing or was modified."""


def get_figure_path(stem: str, suffix: str) -> str:
    return f"figures/{stem}.{suffix}"


def import_renderers(formats: Sequence[str]) -> None:
    """Import the modules with which `render_chart` draws in `formats`."""
    from matplotlib.backend_bases import get_registered_canvas_class

    import_module("kmx.report.figures.drawing")
    for suffix in formats:
        get_registered_canvas_class(suffix)


def render_chart(chart: Chart, stem: str, formats: Sequence[str], read_previous: PreviousFileReader) -> RenderedFigure:
    """Render `chart` in `formats`, reusing the files from `read_previous` if they embed the same content digest.

    Rendering takes most of the time of a rerun.
    """
    digest = _compute_digest(_read_drawing_source() + json.dumps(chart.plot, default=_to_json_value).encode())
    files = {suffix: read_previous(get_figure_path(stem, suffix)) or b"" for suffix in formats}
    if not all(digest.encode() in content for content in files.values()):
        from kmx.report.figures.drawing import render_plot

        files = render_plot(chart.plot, formats, digest)
    return RenderedFigure(stem, chart.caption, files)


@cache
def _read_drawing_source() -> bytes:
    directory = Path(__file__).parent
    paths = [directory / "style.py", directory / "scatter.py", *sorted(directory.glob("drawing/*.py"))]
    return b"".join(path.read_bytes() for path in paths)


def _to_json_value(value: Any) -> Any:
    return _compute_digest(value.tobytes()) if isinstance(value, np.ndarray | np.generic) else vars(value)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
