"""The static figure of one clustering: an annotated scatter plot, or mean curves."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from matplotlib.textpath import text_to_path
from rich.cells import cell_len

from kmx.formatting.phrases import format_count
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.records import OUTLIER, Floats, Ints
from kmx.report.figures import geometry
from kmx.report.figures.basemap import clip_countries, has_basemap
from kmx.report.figures.geometry import UNIT_CIRCLE
from kmx.report.figures.scatter import draw_scatter
from kmx.report.figures.series import Band, Series
from kmx.report.figures.style import (
    MUTED_COLOR,
    OUTLIER_STYLE,
    TEXT_COLOR,
    create_figure,
    get_color,
    truncate_text,
)
from kmx.report.figures.view import View

_WIDTH, _HEIGHT = 5.0, 4.0
_LINE_HEIGHT = 0.16
_LEGEND_FONT_SIZE = 7.5
_MAX_LEGEND_ENTRIES = 30
_MAX_TEXT_CELLS = 240
_MAX_ANNOTATED_CLUSTERS = 30


def draw_clustering(
    view: View,
    legend: Mapping[int, str],
    title: str = "",
    notes: Sequence[str] = (),
    names: Sequence[str] = (),
    *,
    outlined_clusters: Collection[int] | None = None,
) -> tuple[Figure, str]:
    """Draw `view` and return the figure and its caption. Call it inside `apply_figure_style`.

    `legend` maps labels to legend texts, and `names` is empty or names each point. With a `title`, the figure includes
    the caption. If `outlined_clusters` is given, their ellipses are drawn in place of the points.
    """
    figure, axes = _create_axes(legend)
    is_located = ~np.isnan(view.points[:, 0])
    if outlined_clusters is None:
        low, high = geometry.compute_limits(view)
        points, labels = (view.points + view.jitter)[is_located], view.labels[is_located]
        is_clipped = ((points < low) | (points > high)).any(axis=1)
        points = points.clip(low, high)
        draw_scatter(axes, points[~is_clipped], labels[~is_clipped], axes.transData, area=12)
        for label in np.unique(labels[is_clipped]):
            style: dict[str, Any] = {"color": TEXT_COLOR if label == OUTLIER else get_color(label), "fillstyle": "none"}
            axes.plot(*points[is_clipped & (labels == label)].T, "D", markersize=4, **style)
        notes = [*notes, describe_clipped_rows(int(is_clipped.sum()))]
    else:
        ellipses = geometry.compute_ellipses(view.points, view.labels, outlined_clusters, MIN_DISCLOSED_SIZE)
        low, high = geometry.compute_limits(view, ellipses.values())
        for label, vertices in ellipses.items():
            axes.add_patch(Polygon(vertices, facecolor=(get_color(label), 0.2), edgecolor=get_color(label)))
        points = np.array([vertices[:-1].mean(axis=0) for vertices in ellipses.values()]).reshape(-1, 2)
        labels, notes = np.array(list(ellipses), np.int64), [*notes, geometry.ELLIPSE_NOTE]
    low, high = geometry.pad_limits(low, high)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if view.aspect:
        height = view.aspect * (high[1] - low[1]) / (high[0] - low[0])
        axes.set_box_aspect(np.clip(height, 0.2, 2))
        figure.set_figheight(figure.get_figheight() - max(0, _HEIGHT - 0.6 - (_WIDTH - 0.5) * max(0.2, height)))
    for j, (plot_axis, axis, width) in enumerate([(axes.xaxis, view.x, 4.2), (axes.yaxis, view.y, 3.0)]):
        plot_axis.set_label_text(_wrap_to_width(axis.label, width, 8), fontsize=8)
        if (ticks := geometry.compute_ticks(axis, view.points[:, j], low[j], high[j])) is not None:
            plot_axis.set_ticks([position for position, _ in ticks], [text for _, text in ticks])
    if view.kind == "map":
        countries = clip_countries(*geometry.pad_limits(low, high), 250) if has_basemap(low, high) else []
        axes.add_collection(PolyCollection(countries, fc="#eeeeea", ec="#c4c4c0", lw=0.4, zorder=0), autolim=False)
        axes.xaxis.set_major_formatter(lambda degrees, _: f"{(degrees + 180) % 360 - 180:z.8g}")
    caption = _add_title(axes, title, notes)
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    _add_annotations(axes, points, labels, np.array(names, object)[is_located].tolist() if names else ())
    return figure, caption


def draw_curves(
    series: Series,
    bands: Mapping[int, Band],
    legend: Mapping[int, str],
    title: str = "",
    notes: Sequence[str] = (),
) -> tuple[Figure, str]:
    """Draw each cluster's mean, lower and upper curve in `bands`. The other arguments are as in `draw_clustering`."""
    figure, axes = _create_axes({cluster: legend[cluster] for cluster in bands})
    positions = np.arange(len(series.names))
    for cluster, (mean, lower, upper) in bands.items():
        axes.fill_between(positions, lower, upper, color=get_color(cluster), alpha=min(0.2, 0.8 / len(bands)), lw=0)
        axes.plot(positions, mean, color=get_color(cluster))
    ticks = positions[:: -(-len(positions) // 6)]
    axes.set_xticks(ticks, [truncate_text(series.names[j], 12) for j in ticks])
    axes.margins(x=0)
    return figure, _add_title(axes, title, notes)


def describe_clipped_rows(row_count: int) -> str:
    return f"Diamonds on the edge mark {format_count(row_count, 'row')} outside the axes." if row_count else ""


def _create_axes(legend: Mapping[int, str]) -> tuple[Figure, Axes]:
    """Create a figure with one plot and, unless it has too many entries, the wrapped `legend` below."""
    handles = []
    for label, text in legend.items():
        if label == OUTLIER or len(legend) <= _MAX_LEGEND_ENTRIES + 1:
            style = OUTLIER_STYLE if label == OUTLIER else {"linestyle": "", "marker": "o", "color": get_color(label)}
            handles.append(Line2D([], [], label=_wrap_to_width(text, _WIDTH - 0.5, _LEGEND_FONT_SIZE), **style))
    line_count = sum(len(str(handle.get_label()).splitlines()) for handle in handles)
    figure = create_figure(_WIDTH, _HEIGHT + _LINE_HEIGHT * line_count)
    if handles:
        figure.legend(handles=handles, loc="outside lower left", handletextpad=0, fontsize=_LEGEND_FONT_SIZE)
    return figure, figure.add_subplot()


def _wrap_to_width(text: str, inches: float, font_size: float) -> str:
    """Wrap `text` at spaces to lines of at most `inches`. Only a word that is wider than a line is elided."""
    font = FontProperties(size=font_size)

    def is_too_wide(line: str) -> bool:
        # An East Asian character is one em wide, and may be missing from the font that is measured.
        width = text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        return max(width, 0.5 * font_size * cell_len(line)) > 72 * inches

    lines: list[str] = []
    for word in truncate_text(text, _MAX_TEXT_CELLS).split():
        while is_too_wide(word):
            word = truncate_text(word, cell_len(word) * 9 // 10)
        if lines and not is_too_wide(joined := f"{lines[-1]} {word}"):
            lines[-1] = joined
        else:
            lines.append(word)
    return "\n".join(lines)


def _add_title(axes: Axes, title: str, notes: Sequence[str]) -> str:
    """Return the caption made of `notes`. If there is a `title`, draw both above `axes`."""
    caption = " ".join(filter(None, notes))
    if title and (figure := axes.get_figure(root=True)):
        figure.set_figheight(figure.get_figheight() + 3 * _LINE_HEIGHT)
        figure.suptitle(_wrap_to_width(title, _WIDTH - 0.2, 9), fontsize=9)
        axes.set_title(textwrap.fill(caption, 84), fontsize=6.5, color=MUTED_COLOR)
    return caption


def _add_annotations(axes: Axes, points: Floats, labels: Ints, names: Sequence[str]) -> None:
    """Annotate the clusters in `labels` and the `points` in `names`, each at the nearby position of least overlap."""
    to_inches = axes.transData - axes.figure.dpi_scale_trans
    inches = to_inches.transform(points)
    frame = axes.bbox.transformed(axes.figure.dpi_scale_trans.inverted())
    sizes = np.bincount(labels + 1)
    # Points are weighted by inverse cluster size, so that a small cluster is never covered.
    weights = 1 / sizes[labels + 1]
    occupied = np.empty((0, 4))

    def add_annotation(text: str, anchor: Floats, half_size: Floats, **style: Any) -> None:
        nonlocal occupied
        directions = UNIT_CIRCLE[:-1:4] / abs(UNIT_CIRCLE[:-1:4]).max(axis=1, keepdims=True)
        steps = np.vstack([[0, 0], *(directions * (half_size + padding) for padding in (0.04, 0.13, 0.25, 0.45))])
        candidates = anchor + steps
        covered = (abs(inches - candidates[:, None]) < half_size + 0.03).all(axis=2) @ weights
        n_collisions = (
            (abs(occupied[:, :2] - candidates[:, None]) < half_size + occupied[:, 2:]).all(axis=2).sum(axis=1)
        )
        is_outside = ((candidates - half_size < frame.p0) | (candidates + half_size > frame.p1)).any(axis=1)
        distances = np.hypot(*np.maximum(abs(steps) - half_size, 0).T)
        best = int(np.argmin(distances + 0.1 * np.hypot(*steps.T) + 10 * covered + 2 * n_collisions + 5 * is_outside))
        occupied = np.vstack([occupied, [*candidates[best], *half_size]])
        start, end = to_inches.inverted().transform([anchor, candidates[best]])
        line = {"arrowstyle": "-", "color": TEXT_COLOR, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 1}
        arrow = line if distances[best] > 0.08 else None
        axes.annotate(text, tuple(start), tuple(end), ha="center", va="center", arrowprops=arrow, **style)

    for label in np.flatnonzero(sizes[1:]).tolist() if 2 < len(sizes) <= _MAX_ANNOTATED_CLUSTERS + 1 else ():
        members = inches[labels == label]
        center = members[np.hypot(*(members - np.median(members, axis=0)).T).argmin()]
        badge = {"boxstyle": "circle,pad=0.2", "facecolor": ("white", 0.85), "edgecolor": get_color(label)}
        add_annotation(str(label), center, np.array([0.09, 0.09]), fontsize=7.5, fontweight="bold", bbox=badge)
    for name, point in zip(names, inches, strict=False):
        name = truncate_text(name, 16)
        add_annotation(name, point, np.array([0.024 * cell_len(name), 0.045]), fontsize=6, bbox={"pad": 0, "alpha": 0})
