"""Subplot grid layout and fitting of text to panels."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from rich.cells import cell_len

from kmx.report.figures.charts import Size
from kmx.report.figures.style import (
    COLUMN_WIDTH,
    PAGE_WIDTH,
    SCREEN_WIDTH,
    estimate_character_count,
    resolve_width,
    truncate_text,
    wrap_text,
)

TEXT_SIZE, SMALL_SIZE = 7.5, 6.5
ROW_HEIGHT = 0.13
_MAX_SINGLE_COLUMN_PANELS = 6


def compute_grid(size: Size, n_panels: int) -> tuple[float, int, int]:
    """Return the figure width in inches and the row and column counts for `n_panels` panels."""
    default_width = COLUMN_WIDTH if n_panels <= _MAX_SINGLE_COLUMN_PANELS else PAGE_WIDTH
    width = resolve_width(size.width, SCREEN_WIDTH if size.is_for_screen and n_panels > 1 else default_width)
    rows = math.ceil(n_panels / (size.columns or max(1, int(width / 1.6))))
    return width, rows, min(n_panels, size.columns or math.ceil(n_panels / rows))


def create_tight_figure(width: float, height: float, footer_height: float = 0) -> Figure:
    """Create a figure with `footer_height` inches reserved. Its layout takes one pass; `create_figure`'s takes two."""
    layout_rect = (0, min(footer_height / height, 0.8), 1, 1)
    return Figure((width, height), layout=TightLayoutEngine(pad=0.4, w_pad=0.8, h_pad=0.8, rect=layout_rect))


def fit_text(text: str, width: float, size: float = TEXT_SIZE, max_lines: int = 3) -> str:
    return "\n".join(wrap_text(text, estimate_character_count(width, size), max_lines))


def set_tick_labels(axis: Axis, positions: Sequence[float], names: Sequence[str], length: float) -> None:
    """Label `positions` on `axis` with `names`, rotated or subsampled to fit in `length` inches."""
    names = [truncate_text(name, 16) for name in names]
    width_ratio = (max(map(cell_len, names)) + 1) * len(names) / estimate_character_count(length, SMALL_SIZE)
    is_horizontal = axis is axis.axes.xaxis
    style: dict[str, Any] = {}
    if is_horizontal and (width_ratio <= 1 or max(map(len, names)) <= 5):
        step = math.ceil(width_ratio)
    else:
        step = math.ceil(len(names) * ROW_HEIGHT / length)
        style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_horizontal else {}
    axis.set_ticks(positions[::step], names[::step], **style)
