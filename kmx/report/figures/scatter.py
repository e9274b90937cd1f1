"""The scatter plot of cluster labels that the study report and the clustering report share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Transform
from numpy.typing import NDArray

from kmx.records import OUTLIER, Floats
from kmx.report.figures.style import OUTLIER_STYLE, PALETTE, get_color


def draw_scatter(
    parent: Axes | Figure, points: Floats, labels: NDArray[np.integer], transform: Transform, area: float
) -> None:
    """Draw `points` on `parent`, colored by `labels`, with markers sized for a panel of `area` square inches."""
    marker_size = float(np.clip(30 * np.sqrt(area / len(points)), 1.6, 5.5))
    color_indices = np.where(labels == OUTLIER, OUTLIER, labels.astype(np.int64) % len(PALETTE))
    unique_indices, counts = np.unique(color_indices, return_counts=True)
    stroke = [np.ptp(points[:, 0]) * 1e-5 or max(abs(points[0, 0]), 1) * 1e-6, 0]
    for color_index in unique_indices[np.argsort(-counts, kind="stable")]:
        members = points[color_indices == color_index]
        if color_index == OUTLIER:
            parent.add_artist(Line2D(*members.T, markersize=marker_size + 0.5, transform=transform, **OUTLIER_STYLE))
            continue
        # One path of short round-capped strokes is much faster to write, and smaller, than one marker per point.
        vertices = np.stack([members, members + stroke], axis=1).reshape(-1, 2)
        path = Path(vertices, np.tile([Path.MOVETO, Path.LINETO], len(members)))
        style: dict[str, Any] = {"edgecolor": get_color(color_index), "linewidth": marker_size, "capstyle": "round"}
        parent.add_artist(PathPatch(path, fill=False, snap=False, transform=transform, **style))
