"""The static figure of an analysis, for `--plot` and for a report without JavaScript."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count
from kmx.records import OUTLIER, Ints
from kmx.report.analysis.partitions import Disclosure, Partition, build_selected_partition
from kmx.report.analysis.text import format_title
from kmx.report.analysis.views import MAX_CURVES, describe_sample, iterate_views, sample_points
from kmx.report.figures.clustering import draw_clustering, draw_curves
from kmx.report.figures.rendered import RenderedFigure
from kmx.report.figures.series import Series
from kmx.report.figures.style import apply_figure_style, render_figure
from kmx.report.figures.view import View

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis

_MAX_NAMED_ROWS = 60


def render_plot(analysis: Analysis, formats: Sequence[str]) -> RenderedFigure:
    """Render the first view of `analysis` in `formats`, with a title."""
    selected = build_selected_partition(analysis, Disclosure(analysis.show_rows, show_values=analysis.show_rows))
    indices = sample_points(analysis, selected)
    if (view := next(iterate_views(analysis, indices), None)) is None:
        raise KmxError("Every cluster is too small to draw without showing its rows.", "Remove --plot or --no-rows.")
    title = ("NOT CONVERGED. " if analysis.clustering.fit.outcome.converged is False else "") + format_title(analysis)
    return render_view(analysis, selected, view, indices, formats, title)


def render_view(
    analysis: Analysis, selected: Partition, view: View | Series, indices: Ints, formats: Sequence[str], title: str = ""
) -> RenderedFigure:
    """Render `view` of the rows at `indices` in `formats`. With a `title`, the figure includes its caption."""
    file, disclosure = analysis.file, selected.disclosure
    legend = {
        cluster: f"{cluster}{': ' * bool(text)}{text} ({size:,})"
        for cluster, (text, size) in enumerate(zip(selected.titles, selected.sizes, strict=True))
    }
    if disclosure.show_rows and (noise_count := np.count_nonzero(selected.labels == OUTLIER)):
        legend[OUTLIER] = f"outliers ({noise_count:,})"
    notes = [view.note, describe_sample(analysis, selected, indices)]
    with apply_figure_style():
        if isinstance(view, Series):
            clusters = selected.disclosed_clusters[:MAX_CURVES]
            bands = view.compute_bands(selected.labels[indices], clusters, disclosure.min_size)
            notes.append(f"Only {MAX_CURVES} clusters are drawn." if selected.k > MAX_CURVES else "")
            figure, caption = draw_curves(view, bands, legend, title, notes)
        else:
            has_names = file.name_column is not None and file.dataset.n_rows <= _MAX_NAMED_ROWS
            names = file.get_row_names(indices) if has_names and is_linked_to_rows(analysis, disclosure, view) else ()
            outlined = None if disclosure.show_rows else selected.disclosed_clusters
            figure, caption = draw_clustering(view, legend, title, notes, names, outlined_clusters=outlined)
        caption = caption or f"{format_count(file.dataset.n_rows, 'row')} by cluster."
        return RenderedFigure("clusters", caption, render_figure(figure, formats))


def is_linked_to_rows(analysis: Analysis, disclosure: Disclosure, view: View) -> bool:
    """Return whether the points of `view` may carry row names, which would disclose values if its axes are columns."""
    is_harmless = disclosure.show_values or not view.reveals_values or analysis.file.name_column is None
    return disclosure.show_rows and is_harmless
