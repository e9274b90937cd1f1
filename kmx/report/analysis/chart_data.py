"""The JSON from which the report's script draws each view."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kmx.numeric.intersections import mask_small_intersections
from kmx.records import OUTLIER, Floats, Ints
from kmx.report.analysis.figure import is_linked_to_rows
from kmx.report.analysis.partitions import Partition
from kmx.report.analysis.views import MAX_CURVES, describe_sample
from kmx.report.figures import geometry
from kmx.report.figures.basemap import clip_countries, has_basemap
from kmx.report.figures.clustering import describe_clipped_rows
from kmx.report.figures.series import Series
from kmx.report.figures.style import truncate_text
from kmx.report.figures.view import Axis, View

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis

_POINT_LEVELS, _SHAPE_LEVELS = 99_999, 9_999
_BASEMAP_CELLS = 900
_MAX_ELLIPSES = 100
_UNLINKED_NOTE = "The points are anonymous, because a position gives a row's values."


class ChartEncoder:
    """Encodes views of the rows at `indices` for `partitions`, of which the first is the selected one.

    `listed_rows` are the sorted indices of the rows that the report lists, and include `indices`.
    """

    def __init__(self, analysis: Analysis, partitions: Sequence[Partition], indices: Ints, listed_rows: Ints) -> None:
        self._analysis, self._partitions, self._indices, self._listed_rows = analysis, partitions, indices, listed_rows
        self._disclosure = partitions[0].disclosure
        labels, *others = (partition.profiled_labels[indices] for partition in partitions)
        if not self._disclosure.show_rows and len(indices):
            # An intersection of clusters may be large in the data and small in the sample.
            is_omitted = mask_small_intersections(labels, others, self._disclosure.min_size)
            others = [np.where(is_omitted, OUTLIER, other) for other in others]
        self._labelings = dict(zip(partitions, [labels, *others], strict=True))

    def encode_view(self, view: View | Series) -> dict[str, Any]:
        if isinstance(view, Series):
            encoded = self._encode_curves(view)
        else:
            encoded = self._encode_points(view) if self._disclosure.show_rows else self._encode_ellipses(view)
        notes = [view.note, describe_sample(self._analysis, self._partitions[0], self._indices), *encoded.pop("notes")]
        return {"title": view.title, "caption": " ".join(filter(None, notes)), **encoded}

    def _encode_points(self, view: View) -> dict[str, Any]:
        low, high = geometry.compute_limits(view)
        points = view.points + view.jitter
        # The order of the points must not link one view to another.
        order = np.lexsort(points.T)[: np.count_nonzero(~np.isnan(points[:, 0]))]
        points, rows = points[order], self._indices[order]
        clipped = np.flatnonzero(((points < low) | (points > high)).any(axis=1))
        encoded: dict[str, Any] = _encode_axes(view, low, high) | {
            "points": _pack_points(points.clip(low, high), _POINT_LEVELS),
            "clipped": clipped.tolist(),
            "outliers": np.flatnonzero(self._analysis.clustering.is_outlier[rows]).tolist(),
            "notes": [describe_clipped_rows(len(clipped))],
        }
        if is_linked_to_rows(self._analysis, self._disclosure, view):
            return encoded | {"rows": np.searchsorted(self._listed_rows, rows).tolist()}
        encoded["notes"].append(_UNLINKED_NOTE)
        return encoded | {"labels": {partition.k: partition.labels[rows].tolist() for partition in self._partitions}}

    def _encode_ellipses(self, view: View) -> dict[str, Any]:
        shapes, all_vertices = {}, list[Floats]()
        for partition, labels in self._labelings.items():
            clusters = partition.disclosed_clusters[:_MAX_ELLIPSES]
            ellipses = geometry.compute_ellipses(view.points, labels, clusters, self._disclosure.min_size)
            shapes[partition.k] = [
                {"cluster": cluster, "vertices": _pack_points(vertices, 999)} for cluster, vertices in ellipses.items()
            ]
            all_vertices += ellipses.values()
        notes = [geometry.ELLIPSE_NOTE, self._describe_limit(_MAX_ELLIPSES)]
        return _encode_axes(view, *geometry.compute_limits(view, all_vertices)) | {"shapes": shapes, "notes": notes}

    def _encode_curves(self, series: Series) -> dict[str, Any]:
        shapes, curves = {}, [np.full(len(series.names), np.nan)]
        for partition, labels in self._labelings.items():
            bands = series.compute_bands(labels, partition.disclosed_clusters[:MAX_CURVES], self._disclosure.min_size)
            shapes[partition.k] = [
                {"cluster": cluster, **dict(zip(("mean", "lower", "upper"), map(_pack_numbers, band), strict=True))}
                for cluster, band in bands.items()
            ]
            curves += [curve for band in bands.values() for curve in band]
        drawn = np.ma.masked_invalid(curves).compressed()
        low, high = geometry.pad_limits(*np.array([drawn.min(), drawn.max()] if len(drawn) else [0.0, 1.0]))
        names = [truncate_text(name, 24) for name in series.names]
        return {
            "x": {"label": "", "range": [0, len(names) - 1], "names": names},
            "y": {"label": "", "range": [float(low), float(high)]},
            "shapes": shapes,
            "notes": [self._describe_limit(MAX_CURVES)],
        }

    def _describe_limit(self, max_clusters: int) -> str:
        is_exceeded = any(partition.k > max_clusters for partition in self._partitions)
        return f"At most {max_clusters} clusters are drawn." if is_exceeded else ""


def _encode_axes(view: View, low: Floats, high: Floats) -> dict[str, Any]:
    low, high = geometry.pad_limits(low, high)

    def encode_axis(axis: Axis, j: int) -> dict[str, Any]:
        ticks = geometry.compute_ticks(axis, view.points[:, j], low[j], high[j])
        return {"label": truncate_text(axis.label, 200), "range": [float(low[j]), float(high[j])], "ticks": ticks}

    encoded: dict[str, Any] = {"x": encode_axis(view.x, 0), "y": encode_axis(view.y, 1), "aspect": view.aspect}
    if view.aspect:
        # The script widens one axis to fill a frame, whose sides have a ratio from about 1:1 to 2.5:1.
        width, height = (high - low) * [1, view.aspect]
        half_size = np.array([max(width, 2.6 * height), max(height, 1.4 * width) / view.aspect]) / 2
        center = (low + high) / 2
        countries = (
            clip_countries(center - half_size, center + half_size, _BASEMAP_CELLS) if has_basemap(low, high) else []
        )
        encoded["basemap"] = [_pack_points(polygon, 4 * len(polygon)) for polygon in countries]
    return encoded


def _pack_points(points: Floats, max_code: int) -> dict[str, Any]:
    return {"x": _pack_numbers(points[:, 0], max_code), "y": _pack_numbers(points[:, 1], max_code)}


def _pack_numbers(values: Floats, max_code: int = _SHAPE_LEVELS) -> dict[str, Any]:
    """Quantize `values` to integers up to `max_code`, which are shorter in JSON. NaN becomes None."""
    observed = values[~np.isnan(values)]
    offset, span = (float(observed.min()), float(np.ptp(observed))) if len(observed) else (0.0, 0.0)
    step = float(f"{span / max_code:.3g}") or 1.0
    codes = np.ma.masked_invalid(((values - offset) / step).round())
    return {"offset": offset, "step": step, "codes": np.ma.array(codes.filled(0).astype(int), mask=codes.mask).tolist()}
