"""Drawing of heatmaps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kmx.report.figures.charts import Heatmap, HeatmapPanel
from kmx.report.figures.drawing.panels import ROW_HEIGHT, TEXT_SIZE, compute_grid, fit_text, set_tick_labels
from kmx.report.figures.style import TEXT_COLOR, create_figure, estimate_character_count, get_color, truncate_text


def draw_heatmap(plot: Heatmap) -> Figure:
    panels = plot.panels
    width, rows, columns = compute_grid(plot.size, len(panels))
    panel_width = max(0.3, (width - 0.75) / columns - 0.3)
    height = min(0.9 * panel_width, 0.28 * max(len(panel.y_names) for panel in panels))
    figure = create_figure(width, plot.size.height or max(1.3, rows * (height + 0.45) + 0.25))
    values = np.concatenate([panel.values.ravel() for panel in panels])
    norm = Normalize(np.nanmin(values), np.nanmax(values))
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(fit_text(panel.title, panel_width + 0.3), size=TEXT_SIZE)
        colors = "YlGnBu_r" if plot.lower_is_better else "YlGnBu"
        # Edges in the face color hide the seams that PDF viewers render between cells.
        mesh = axes.pcolormesh(panel.values, cmap=colors, norm=norm, edgecolors="face", linewidth=0.2)
        for axis, names, length in ((axes.xaxis, panel.x_names, panel_width), (axes.yaxis, panel.y_names, height)):
            set_tick_labels(axis, [i + 0.5 for i in range(len(names))], names, length)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        _annotate_cells(axes, panel, mesh.to_rgba(panel.values), min(plot.digits, 2), panel_width, height)
        if panel.chosen:
            axes.add_patch(Rectangle(panel.chosen, 1, 1, fill=False, color=get_color(5), lw=1.4, clip_on=False))
        if index + columns >= len(panels):
            axes.set_xlabel(fit_text(plot.x_label, panel_width + 0.3))
        if index % columns == 0:
            axes.set_ylabel(fit_text(plot.y_label, height + 0.5))
    colorbar = figure.colorbar(mesh, ax=figure.axes, label=truncate_text(plot.value_label, 28), aspect=12 + 10 * rows)
    colorbar.ax.spines[:].set_visible(False)
    colorbar.ax.locator_params(nbins=5)
    return figure


def _annotate_cells(axes: Axes, panel: HeatmapPanel, colors: Any, digits: int, width: float, height: float) -> None:
    """Annotate each cell of `panel` with its value, if all values fit in `width` by `height` inches."""
    texts = {index: f"{v:.{digits}f}" for index, v in np.ndenumerate(panel.values) if np.isfinite(v)}
    n_rows, n_columns = panel.values.shape
    if max(map(len, texts.values())) < estimate_character_count(width / n_columns, 6) and n_rows * ROW_HEIGHT <= height:
        for (row, column), text in texts.items():
            text_color = "white" if colors[row, column, :3] @ [0.3, 0.6, 0.1] < 0.58 else TEXT_COLOR
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=6, c=text_color, in_layout=False)
