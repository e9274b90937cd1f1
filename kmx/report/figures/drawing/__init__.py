"""Rendering of a study's charts. The default width fits a journal column, and therefore a phone screen."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.figure import Figure

from kmx.report.figures.charts import BoxPlot, ClusterPlot, Heatmap, LinePlot, Plot, RankDiagram
from kmx.report.figures.drawing.clusters import draw_clusters
from kmx.report.figures.drawing.heatmap import draw_heatmap
from kmx.report.figures.drawing.lines import draw_lines
from kmx.report.figures.drawing.rows import draw_box_plot, draw_ranks
from kmx.report.figures.style import apply_figure_style, render_figure

_DRAW_FUNCTIONS: dict[type, Callable[[Any], Figure]] = {
    ClusterPlot: draw_clusters,
    LinePlot: draw_lines,
    Heatmap: draw_heatmap,
    BoxPlot: draw_box_plot,
    RankDiagram: draw_ranks,
}


def render_plot(plot: Plot, formats: Sequence[str], digest: str) -> dict[str, bytes]:
    """Return the file content of `plot` for each of `formats`, with `digest` in its metadata."""
    with apply_figure_style():
        return render_figure(_DRAW_FUNCTIONS[type(plot)](plot), formats, digest)
