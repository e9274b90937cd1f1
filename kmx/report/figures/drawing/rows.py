"""Drawing of the plots with one row per algorithm: box plots and rank diagrams."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kmx.records import Floats
from kmx.report.figures.charts import BoxPlot, RankDiagram
from kmx.report.figures.drawing.panels import SMALL_SIZE, create_tight_figure, fit_text
from kmx.report.figures.style import COLUMN_WIDTH, GRAY, SCREEN_WIDTH, TEXT_COLOR, get_color, resolve_width

_LABEL_STYLE: dict[str, Any] = {"textcoords": "offset points", "size": SMALL_SIZE}


def draw_box_plot(plot: BoxPlot) -> Figure:
    n_panels = len(plot.quartiles)
    names = [fit_text(name, 1.5, SMALL_SIZE) for name in plot.names]
    width = resolve_width(plot.size.width, COLUMN_WIDTH if n_panels <= 2 else SCREEN_WIDTH)
    columns = min(n_panels, plot.size.columns or max(1, int((width - 1) / 0.95)))
    rows = math.ceil(n_panels / columns)
    height = 0.55 + len(names) * (0.15 + 0.1 * max(name.count("\n") for name in names))
    figure = create_tight_figure(width, plot.size.height or rows * height)
    positions = np.arange(len(names))
    for index, (title, quartiles) in enumerate(plot.quartiles.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(fit_text(title, (width - 1.7) / columns, SMALL_SIZE), size=SMALL_SIZE)
        _draw_row_grid(axes, len(names))
        axes.plot(*_build_segments(quartiles[:, [0, 4]]), color=GRAY, linewidth=0.9)
        values = plot.values.get(title)
        box_style: dict[str, Any] = {"linewidth": 5.5 if values is None else 8.5, "solid_capstyle": "butt"}
        axes.plot(*_build_segments(quartiles[:, [1, 3]]), color=get_color(4), **box_style)
        if values is None:
            axes.plot(quartiles[:, 2], positions, "o", color=TEXT_COLOR, markersize=3)
        else:
            # Each data set has its own vertical offset, so that equal values remain visible.
            heights = positions[:, None] + np.linspace(-0.22, 0.22, values.shape[1])
            axes.plot(
                values.ravel(), heights.ravel(), "o", color=TEXT_COLOR, markersize=1.6, markeredgewidth=0, alpha=0.7
            )
            axes.plot(quartiles[:, 2], positions, "|", color=TEXT_COLOR, markersize=8.5, markeredgewidth=1.3)
        axes.xaxis.set_major_locator(MaxNLocator(2 if columns > 1 else 4, steps=[1, 2, 5, 10]))
        if index % columns == 0:
            _label_rows(axes, names)
    return figure


def draw_ranks(plot: RankDiagram) -> Figure:
    """Draw `plot` with one row per algorithm, so that long names fit and a clique's bar can skip a row."""
    n_algorithms, n_cliques = len(plot.ranks), len(plot.cliques)
    rows = zip(plot.names, plot.ranks, strict=True)
    names = [f"{fit_text(name, 1.2, SMALL_SIZE)}  {rank:.2f}" for name, rank in rows]
    row_height = 0.16 + 0.09 * max(name.count("\n") for name in names)
    figure = create_tight_figure(COLUMN_WIDTH if n_cliques <= 12 else SCREEN_WIDTH, 0.5 + row_height * n_algorithms)
    axes = figure.add_subplot()
    # The rank axis ends at `n_algorithms`; the clique bars are drawn to its right.
    start, bars_width = n_algorithms + 0.06 * n_algorithms, (n_algorithms - 1) * max(6, min(n_cliques, 18)) / 12
    axes.set_xlim(1 - 0.02 * n_algorithms, start + bars_width)
    axes.set_xticks(range(1, n_algorithms + 1, math.ceil(n_algorithms / 9)))
    axes.spines["bottom"].set_bounds(1, n_algorithms)
    _label_rows(axes, names)
    _draw_row_grid(axes, n_algorithms)
    axes.plot(plot.ranks, range(n_algorithms), "o", color=get_color(0), markersize=4)
    for clique_index, clique in enumerate(plot.cliques):
        x = start + bars_width * (clique_index + 0.5) / n_cliques
        axes.plot([x] * len(clique), clique, "o:", color=TEXT_COLOR, markersize=3.5, linewidth=0.8)
        solid_rows = [row if row in clique else np.nan for row in range(n_algorithms)]
        axes.plot([x] * n_algorithms, solid_rows, color=TEXT_COLOR, linewidth=1.8)
    for label, width, x, offset in (
        (plot.label, 1.5, (1 + n_algorithms) / 2, -16),
        (plot.cliques_label, 0.7, start + bars_width / 2, -3),
    ):
        text = fit_text(label, width, SMALL_SIZE)
        axes.annotate(text, (x, 0), (0, offset), axes.get_xaxis_transform(), ha="center", va="top", **_LABEL_STYLE)
    return figure


def _build_segments(endpoints: Floats) -> tuple[Floats, Floats]:
    """Return x and y of a NaN-separated polyline with one horizontal segment per row of `endpoints`."""
    n_rows = len(endpoints)
    return np.column_stack([endpoints, np.full(n_rows, np.nan)]).ravel(), np.repeat(np.arange(n_rows), 3)


def _draw_row_grid(axes: Axes, n_rows: int) -> None:
    """Replace the y axis of `axes` with `n_rows` horizontal grid lines, ordered from the top."""
    axes.set_ylim(n_rows - 0.5, -0.7)
    axes.yaxis.set_visible(False)
    guides = _build_segments(np.tile([0.0, 1.0], (n_rows, 1)))
    axes.add_artist(Line2D(*guides, transform=axes.get_yaxis_transform(), color="#e4e4e4", lw=0.5, zorder=0))


def _label_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows of `axes` with `names` as annotations, which render three times faster than ticks."""
    for row, name in enumerate(names):
        axes.annotate(name, (0, row), (-4, 0), axes.get_yaxis_transform(), ha="right", va="center", **_LABEL_STYLE)
