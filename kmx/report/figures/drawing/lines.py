"""Drawing of line plot panels."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy
from rich.cells import cell_len

from kmx.records import Floats
from kmx.report.figures.charts import Line, LinePanel, LinePlot, Scale
from kmx.report.figures.drawing.panels import (
    ROW_HEIGHT,
    SMALL_SIZE,
    TEXT_SIZE,
    compute_grid,
    create_tight_figure,
    fit_text,
    set_tick_labels,
)
from kmx.report.figures.style import GRAY, estimate_character_count, get_color

# Markers distinguish lines in grayscale.
_MARKERS = "os^Dv<>pPX"
_MAX_MARKERS = 12
_MAX_MARKED_POINTS = 60


def draw_lines(plot: LinePlot) -> Figure:
    panels = plot.panels
    width, rows, columns = compute_grid(plot.size, len(panels))
    names = [fit_text(name, width - 0.5, SMALL_SIZE, 2) for name in plot.style_indices]
    max_name_width = max(cell_len(line) for name in names for line in name.split("\n"))
    legend_columns = min(len(names), max(1, estimate_character_count(width, SMALL_SIZE) // (max_name_width + 7)))
    entry_heights = [0.125 + 0.11 * name.count("\n") for name in names]
    legend_height = 0.03 + float(max(map(sum, np.array_split(entry_heights, legend_columns))))
    panel_width = width / columns
    titles = [fit_text(panel.title, panel_width - 0.35, SMALL_SIZE, 4) for panel in panels]
    title_height = ROW_HEIGHT * max(title.count("\n") + bool(title) for title in titles)
    height = min(1.95, 0.5 + 0.6 * panel_width)
    default_height = rows * (height + title_height) + legend_height
    figure = create_tight_figure(width, plot.size.height or default_height, legend_height)
    handles_by_name: dict[str, Line2D] = {}
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(title, size=SMALL_SIZE if "\n" in title else TEXT_SIZE)
        handles_by_name |= _draw_line_panel(axes, panel, plot, panel_width - 0.5, height - 0.4)
        if index + columns >= len(panels) or panels[index + columns].x.label != panel.x.label:
            axes.set_xlabel(fit_text(panel.x.label, panel_width - 0.3))
            if not any(panel.x.ticks.values()):
                # Numeric tick labels are one line high, so the label offset is constant.
                axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, y=-17, units="points"))
        if index % columns == 0 or panels[index - 1].y.label != panel.y.label:
            axes.set_ylabel(fit_text(panel.y.label, height - 0.2))
    handles = [handles_by_name[name] for name in plot.style_indices]
    figure.legend(handles, names, loc="lower center", borderaxespad=0.2, ncols=legend_columns)
    return figure


def _draw_line_panel(axes: Axes, panel: LinePanel, plot: LinePlot, width: float, height: float) -> dict[str, Line2D]:
    handles = {}
    for line_index, line in enumerate(panel.lines):
        style = _get_line_style(line, line_index, panel, plot)
        (handles[line.name],) = axes.plot(line.x, line.y, **style)
        if line.std is not None and (line.std > 0).any():
            low, high = line.y - line.std, line.y + line.std
            low = np.maximum(low, line.y / 3) if panel.y.is_log else low
            axes.fill_between(line.x, low, high, color=style["color"], alpha=0.13, linewidth=0)
        if line.chosen_x is not None:
            chosen_y = line.y[np.nanargmin(abs(line.x - line.chosen_x))]
            axes.plot(line.chosen_x, chosen_y, "o", c=style["color"], fillstyle="none", ms=7, clip_on=False)
    if panel.threshold is not None:
        axes.axhline(panel.threshold, color=GRAY, linestyle=":", linewidth=0.9)
    if plot.size.is_for_screen:
        # Ticks dominate the rendering time and every data set has these figures, so use few.
        width, height = min(width, 1), min(height, 1)
    _set_scale(axes, axes.xaxis, panel.x, np.concatenate([line.x for line in panel.lines]), width)
    _set_scale(axes, axes.yaxis, panel.y, np.concatenate([line.y for line in panel.lines]), height)
    chosen = sorted({line.chosen_x for line in panel.lines if line.chosen_x is not None})
    if chosen and panel.chosen_prefix is not None:
        _annotate_chosen_values(axes, chosen, panel.chosen_prefix)
    return handles


def _get_line_style(line: Line, line_index: int, panel: LinePanel, plot: LinePlot) -> dict[str, Any]:
    style: dict[str, Any] = {"color": get_color(plot.style_indices[line.name]), "linewidth": 1.0, "markersize": 2.8}
    if line.name == plot.reference:
        style |= {"linewidth": 1.5, "markersize": 3.4, "zorder": 3}
    elif plot.size.is_for_screen:
        # Line widths decrease so that identical curves remain visible.
        style["linewidth"] = 1.5 - 0.9 * line_index / len(panel.lines)
    if line.is_constant:
        style["linestyle"] = "--"
    elif panel.is_step_plot and len(line.x) > 1:
        style["drawstyle"] = "steps-post"
    elif len(line.x) <= _MAX_MARKED_POINTS:
        style["marker"] = _MARKERS[plot.style_indices[line.name] % len(_MARKERS)]
        # A value between two NaNs is visible only as a marker.
        style["markevery"] = math.ceil(len(line.x) / _MAX_MARKERS) if np.isfinite(line.y).all() else 1
    return style


def _annotate_chosen_values(axes: Axes, chosen: list[float], prefix: str) -> None:
    for value in chosen:
        axes.axvline(value, color=GRAY, linestyle="--", linewidth=0.6, zorder=0)
    # Add a margin so that the annotation does not overlap a line.
    axes.set_ymargin(0.18)
    text = prefix + ", ".join(f"{value:g}" for value in chosen)
    if chosen[-1] > np.mean(axes.get_xlim()):
        x, text, side = chosen[0], f"{text} ", "right"
    else:
        x, text, side = chosen[-1], f" {text}", "left"
    axes.text(x, 1, text, transform=axes.get_xaxis_transform(), ha=side, va="top", size=SMALL_SIZE)


def _set_scale(axes: Axes, axis: Axis, scale: Scale, values: Floats, length: float) -> None:
    values = values[np.isfinite(values)]
    is_log = scale.is_log and len(values) > 0 and values.min() > 0
    if is_log:
        axes.set(**{"xscale" if axis is axes.xaxis else "yscale": "log"})
        ratio = values.max() / values.min()
        log_locator = LogLocator(subs=(1,) if ratio >= 100 else (1, 2, 5), numticks=6)
        axis.set_major_locator(log_locator if ratio >= 5 else MaxNLocator(4))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(lambda value, _: _format_tick(value))
    else:
        is_integer = bool((values == np.round(values)).all())
        max_ticks, min_ticks = 4 if length < 1.5 else 6, 2 if len(set(values)) > 1 else 1
        axis.set_major_locator(MaxNLocator(max_ticks, integer=is_integer, min_n_ticks=min_ticks, steps=[1, 2, 5, 10]))
    if any(scale.ticks.values()):
        set_tick_labels(axis, list(scale.ticks), list(scale.ticks.values()), length)
    elif scale.ticks:
        positions = np.log(list(scale.ticks)) if is_log else np.array(list(scale.ticks))
        names = list(map(_format_tick, scale.ticks))
        gaps = np.diff(positions) / np.ptp(positions) * estimate_character_count(length, SMALL_SIZE)
        if all(gap > len(a + b) / 2 + 1 for gap, (a, b) in zip(gaps, pairwise(names), strict=True)):
            axis.set_ticks(list(scale.ticks), names)


def _format_tick(value: float) -> str:
    """Format the tick `value` compactly, as in 0.001, 2500, 10k or 1e-06."""
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if unit <= value < 1000 * unit and value % unit == 0:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"
