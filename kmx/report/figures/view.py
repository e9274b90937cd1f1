"""The two-dimensional views of one clustering and their axis labels. This module does not import matplotlib."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kmx.column_types import NUMERIC, ColumnType
from kmx.formatting.phrases import format_count
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.embedding import embed_neighbors
from kmx.records import Floats, Ints
from kmx.report.figures.projection import project_rows

_LONGITUDE = re.compile(r"(?i)(^|[\W_])(lon|lng|long|longitude)([\W_]|$)|longitude|^(x|easting)$")
_LATITUDE = re.compile(r"(?i)(^|[\W_])lat([\W_]|$)|latitude|^(y|northing)$")
_SHRINK_FACTOR = 0.3
_MAX_LISTED_FEATURES = 3
_TITLES = {"columns": "Scatter plot", "projection": "Projection", "embedding": "Neighbor embedding", "map": "Map"}


@dataclass(frozen=True)
class Axis:
    label: str = ""
    values: Floats | None = None
    """Each point's value in the input file's units, used for ticks; None if the axis has no unit."""
    column_type: ColumnType = NUMERIC


@dataclass(frozen=True)
class View:
    points: Floats
    labels: Ints
    x: Axis
    y: Axis
    note: str = ""
    """A caption sentence that describes the projection or jitter."""
    aspect: float | None = None
    """The length of one y unit divided by that of one x unit; None for automatic."""
    jitter: Floats | float = 0.0
    """Offsets added to `points` when they are drawn."""
    kind: Literal["columns", "projection", "embedding", "map"] = "columns"

    @property
    def title(self) -> str:
        return _TITLES[self.kind]

    @property
    def reveals_values(self) -> bool:
        """Whether the position of a point gives the value of a column."""
        return self.x.values is not None or self.y.values is not None


def choose_view(X: Floats, labels: Ints, names: Sequence[str], columns: Mapping[str, Axis]) -> View:
    """Return a 2-D view of the preprocessed rows `X`. `columns` has the axis of each non-categorical feature."""
    axes = [columns.get(name, Axis(name)) for name in names[:2]] or [Axis(), Axis()]
    if X.shape[1] == 1:
        heights = np.random.RandomState(0).random_sample(len(X))
        note = "The vertical position is random."
        return _add_jitter(View(np.column_stack([X, heights]), labels, axes[0], Axis(), note))
    if X.shape[1] > 2:
        return _add_jitter(_build_projected_view(X, labels, names))
    if names and _LATITUDE.search(names[0]) and _LONGITUDE.search(names[1]):
        X, axes = X[:, ::-1], axes[::-1]
    return _add_jitter(View(X, labels, axes[0], axes[1]))


def build_map_view(labels: Ints, longitude: Axis, latitude: Axis) -> View | None:
    """Return a map, with NaN for a row that lacks a coordinate; None if the values are not degrees."""
    points = np.array([longitude.values, latitude.values], float).T
    is_located = ~np.isnan(points).any(axis=1)
    if not is_located.any() or (abs(points[is_located]) > [360, 90]).any():
        return None
    points[~is_located] = np.nan
    longitudes = np.unique(points[is_located, 0] % 360)
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    if 360 - gaps.max() < min(240, np.ptp(points[is_located, 0]) - 1):
        # The rows straddle the edge of the usual map, so it starts after the widest empty range of longitudes.
        start = longitudes[gaps.argmax()] + gaps.max() / 2
        points[:, 0] = (points[:, 0] - start) % 360 + start
        points[:, 0] -= 360 * np.round(np.nanmedian(points[:, 0]) / 360)
    aspect = 1 / max(0.3, np.cos(np.radians(np.nanmedian(points[:, 1]))))
    missing_count = int(np.count_nonzero(~is_located))
    note = f"Not drawn: {format_count(missing_count, 'row')} without coordinates." if missing_count else ""
    x, y = Axis(longitude.label, points[:, 0]), Axis(latitude.label, points[:, 1])
    return View(points, labels, x, y, note, aspect, kind="map")


def build_embedded_view(X: Floats, labels: Ints) -> View:
    """Return the neighbor embedding of the preprocessed rows `X`, which does not depend on `labels`."""
    note = "Similar rows are close together. The sizes of clusters and the distances between them are not to scale."
    return View(embed_neighbors(X), labels, Axis(), Axis(), note, kind="embedding")


def _build_projected_view(X: Floats, labels: Ints, names: Sequence[str]) -> View:
    """Project `X` on the principal axes of its rows shrunk toward their cluster means, to separate `labels`."""
    # Shifting the labels makes the outliers a cluster of their own.
    means = compute_cluster_means(X, labels + 1)[labels + 1]
    shrunk = means + _SHRINK_FACTOR * (X - means)
    projection = project_rows(shrunk, np.arange(len(X)), names)
    assert projection.basis is not None
    points, stds = (X - projection.origin) @ projection.basis, X.std(axis=0)
    variance_fraction = points.var(axis=0).sum() / ((stds**2).sum() or 1)
    x, y = (Axis(_describe_loadings(loadings * stds, names) if names else "") for loadings in projection.basis.T)
    objective = "best separates the clusters" if labels.max() > 0 else "has the most variance"
    note = f"The projection of {X.shape[1]:,} features that "
    note += f"{objective}, with {variance_fraction:.0%} of the variance."
    return View(points, labels, x, y, note, kind="projection")


def _describe_loadings(loadings: Floats, names: Sequence[str]) -> str:
    """Name the features with the largest `loadings`, as in `higher Murder, Assault; lower UrbanPop →`."""
    dominant = np.argsort(-abs(loadings).round(12), kind="stable")
    dominant = dominant[abs(loadings[dominant]) >= 0.45 * abs(loadings).max()]
    sides: dict[str, list[str]] = {}
    for j in dominant[:_MAX_LISTED_FEATURES]:
        sides.setdefault("higher" if loadings[j] > 0 else "lower", []).append(names[j])
    overflow = f" (+{len(dominant) - _MAX_LISTED_FEATURES:,} more)" if len(dominant) > _MAX_LISTED_FEATURES else ""
    return "; ".join(f"{side} {', '.join(columns)}" for side, columns in sides.items()) + f"{overflow} →"


def _add_jitter(view: View) -> View:
    """Add jitter to `view` if at least half of its points are duplicates, so that their count is visible."""
    points = view.points
    if len(np.unique(points, axis=0)) > len(points) / 2:
        return view
    amplitudes = []
    for column in points.T:
        steps = np.diff(np.unique(column))
        amplitudes.append(max(0.25 * steps.min(), 0.01 * steps.sum()) if len(steps) else 0)
    jitter = np.random.RandomState(0).uniform(-1, 1, points.shape) * amplitudes
    return replace(view, jitter=jitter, note=f"{view.note} Duplicate rows are jittered.".strip())
