"""The limits, ticks and ellipses of a view, shared by the static and the interactive figure."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from matplotlib.ticker import MaxNLocator

from kmx.formatting.typed_values import format_typed_value
from kmx.records import OUTLIER, Floats, Ints
from kmx.report.figures.view import Axis, View

UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES := np.linspace(0, 2 * np.pi, 49)), np.sin(_ANGLES)])
ELLIPSE_NOTE = "Each ellipse spans two standard deviations of its cluster."
_MAX_FRAMED_CLUSTERS = 30
_MARGIN = 0.06


def compute_ellipses(points: Floats, labels: Ints, clusters: Iterable[int], min_size: int) -> dict[int, Floats]:
    """Return the vertices of a two-standard-deviation ellipse around the `points` of each of `clusters`.

    A cluster with fewer than `min_size` points gets none.
    """
    ellipses = {}
    for cluster in clusters:
        if len(members := points[(labels == cluster) & ~np.isnan(points[:, 0])]) >= min_size:
            variances, directions = np.linalg.eigh(np.cov(members.T))
            ellipses[cluster] = members.mean(axis=0) + 2 * (UNIT_CIRCLE * np.sqrt(abs(variances))) @ directions.T
    return ellipses


def compute_limits(view: View, ellipses: Iterable[Floats] | None = None) -> tuple[Floats, Floats]:
    """Return the corners of a box around `ellipses` or, if that is None, around all but extreme points of `view`."""
    points = view.points + view.jitter if ellipses is None else np.vstack([np.empty((0, 2)), *ellipses])
    if not len(points):
        return np.zeros(2), np.ones(2)
    if ellipses is not None or view.kind in ("map", "embedding"):
        return np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    clusters = [label for label in np.unique(view.labels)[:_MAX_FRAMED_CLUSTERS] if label != OUTLIER]
    quantiles = np.vstack(
        [
            np.quantile(points, [0.02, 0.98], axis=0, method="nearest"),
            *(np.quantile(points[view.labels == label], [0.25, 0.75], axis=0) for label in clusters),
        ]
    )
    margin = np.where(np.ptp(quantiles, axis=0) > 0, 0.6 * np.ptp(quantiles, axis=0), np.inf)
    is_near = (points >= quantiles.min(axis=0) - margin) & (points <= quantiles.max(axis=0) + margin)
    return points.min(axis=0, where=is_near, initial=np.inf), points.max(axis=0, where=is_near, initial=-np.inf)


def pad_limits(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return `low` and `high` with a margin, which is positive even where they are equal."""
    margin = np.where(high > low, _MARGIN * (high - low), np.maximum(1, 1e-6 * abs(low)))
    return low - margin, high + margin


def restore_units(view: View) -> View:
    """Return `view` with each axis that is an affine function of a column converted to that column's units."""
    points, scales = view.points.copy(), np.ones(2)
    for j, axis in enumerate((view.x, view.y)):
        if axis.values is None or not (is_observed := ~np.isnan(axis.values)).any():
            continue
        values, positions = axis.values[is_observed], points[is_observed, j]
        if (span := np.ptp(positions)) > 0:
            scale = np.ptp(values) / span
            restored = (points[:, j] - positions.min()) * scale + values.min()
            if abs(restored[is_observed] - values).max() <= 1e-6 * np.ptp(values):
                points[:, j], scales[j] = np.where(is_observed, axis.values, restored), scale
    return replace(view, points=points, jitter=view.jitter * scales)


def compute_ticks(axis: Axis, positions: Floats, low: float, high: float) -> list[tuple[float, str]] | None:
    """Return the position and text of ticks between `low` and `high`, at round values in the units of `axis`.

    The result is None if the plotted `positions` are in those units already, so that default ticks apply.
    """
    if axis.values is None or not (is_observed := ~np.isnan(axis.values)).any():
        return []
    is_plain = format_typed_value(axis.column_type, 0) is None
    if is_plain and np.array_equal(axis.values[is_observed], positions[is_observed]):
        return None
    values, first = np.unique(axis.values[is_observed], return_index=True)
    positions = positions[is_observed][first]
    if len(values) < 2 or (np.diff(positions) < 0).any():
        return []
    limits = np.interp([low, high], positions, values)
    ticks = np.asarray(
        MaxNLocator(6 if is_plain else 4, steps=[1, 2, 5, 10], integer=not is_plain).tick_values(*limits)
    )
    if is_plain and abs(np.interp(limits.mean(), values, positions) - (low + high) / 2) > 0.15 * (high - low):
        # On a logarithmic axis evenly spaced values would overlap at one end.
        ticks = np.unique([float(f"{value:.1g}") for value in np.interp(np.linspace(low, high, 7), positions, values)])
    ticks = ticks[(ticks >= limits[0]) & (ticks <= limits[1])]
    texts = [format_typed_value(axis.column_type, tick) or f"{tick:z.12g}" for tick in ticks]
    return list(zip(np.interp(ticks, values, positions).tolist(), texts, strict=True))
