"""Drawing of scatter plot panels.

Panels have no ticks, so they are positioned in inches on the figure; one Axes per panel is ten times slower.
"""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, BboxTransform

from kmx.records import Floats
from kmx.report.figures.charts import ClusterPanel, ClusterPlot
from kmx.report.figures.scatter import draw_scatter
from kmx.report.figures.style import (
    COLUMN_WIDTH,
    MUTED_COLOR,
    PAGE_WIDTH,
    estimate_character_count,
    resolve_width,
    wrap_text,
)

_PANEL_SIZE = 1.15
_PADDING = 0.03
_HEADING_SIZE, _NOTE_SIZE = 7.0, 6.0
_LINE_HEIGHT = 0.115
_WARNING_COLOR = "#b3261e"


def draw_clusters(plot: ClusterPlot) -> Figure:
    n_panels, names = len(plot.panels), plot.row_names
    columns = n_panels // len(names) if names else min(n_panels, plot.size.columns or _choose_column_count(n_panels))
    default_width = COLUMN_WIDTH if columns <= 3 else PAGE_WIDTH if names else min(PAGE_WIDTH, _PANEL_SIZE * columns)
    width = resolve_width(plot.size.width, default_width if columns > 1 else COLUMN_WIDTH * 0.7)
    approximate_chars = estimate_character_count(width / columns - 2 * _PADDING, _HEADING_SIZE)
    margin = 0.04 + _LINE_HEIGHT * max(len(wrap_text(name, approximate_chars, 3)) for name in names) if names else 0
    side = (width - margin) / columns
    max_chars = estimate_character_count(side - _PADDING, _HEADING_SIZE)
    rows = [plot.panels[start : start + columns] for start in range(0, n_panels, columns)]
    figure = Figure((width, 1))

    def draw_text(x: float, y: float, lines: list[str], **style: Any) -> None:
        figure.text(x, y, "\n".join(lines), transform=figure.dpi_scale_trans, linespacing=1.1, **style)

    # Draw from the bottom up, since the figure height is known only at the end.
    y_offset = _PADDING
    for row_index, row in reversed(list(enumerate(rows))):
        notes = [_wrap_notes(panel, estimate_character_count(side - 4 * _PADDING, _NOTE_SIZE)) for panel in row]
        headings = [[] if names and row_index else wrap_text(panel.heading, max_chars, 4) for panel in row]
        y_offset += _LINE_HEIGHT * max(map(len, notes))
        for column_index, (panel, heading, lines) in enumerate(zip(row, headings, notes, strict=True)):
            frame = Bbox.from_bounds(margin + column_index * side, y_offset, side, side).padded(-_PADDING)
            _draw_panel(figure, panel, frame)
            center, text_color = frame.x0 + frame.width / 2, MUTED_COLOR if panel.converged else _WARNING_COLOR
            draw_text(center, y_offset, lines, ha="center", va="top", size=_NOTE_SIZE, color=text_color)
            draw_text(center, y_offset + side, heading, ha="center", va="bottom", size=_HEADING_SIZE)
        if names:
            vertical_style = {"rotation": 90, "ha": "right", "va": "center", "multialignment": "center"}
            lines = wrap_text(names[row_index], max_chars, 3)
            draw_text(margin, y_offset + side / 2, lines, size=_HEADING_SIZE, **vertical_style)
        y_offset += side + _LINE_HEIGHT * max(map(len, headings)) + (_PADDING if names else 2 * _PADDING)
    figure.set_figheight(y_offset)
    return figure


def _choose_column_count(n_panels: int) -> int:
    """Return a column count of at most four that distributes `n_panels` evenly over rows."""
    return math.ceil(n_panels / math.ceil(n_panels / 4))


def _wrap_notes(panel: ClusterPanel, max_chars: int) -> list[str]:
    notes = panel.notes if panel.converged else [*panel.notes, "not converged"]
    return [line for note in notes for line in wrap_text(note, max_chars, 5, separator=", ")]


def _draw_panel(figure: Figure, panel: ClusterPanel, frame: Bbox) -> None:
    style: dict[str, Any] = {"fill": False, "edgecolor": "#cccccc", "linewidth": 0.6}
    figure.add_artist(Rectangle(tuple(frame.p0), *frame.size, transform=figure.dpi_scale_trans, **style))
    if panel.points is not None and panel.labels is not None:
        transform = BboxTransform(Bbox.unit(), frame.padded(-0.06 * frame.width)) + figure.dpi_scale_trans
        draw_scatter(figure, _scale_to_unit_square(panel.points), panel.labels, transform, frame.width**2)


def _scale_to_unit_square(points: Floats) -> Floats:
    """Scale `points` to the unit square, preserving the aspect ratio unless it exceeds 2.5."""
    extent = np.ptp(points, axis=0)
    center = points.min(axis=0) + extent / 2
    extent = np.where(extent > extent.max() / 2.5, extent.max(), extent)
    return 0.5 + (points - center) / np.where(extent > 0, extent, 1)
