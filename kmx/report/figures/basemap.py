"""Country outlines for the background of a map."""

import gzip
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from kmx.records import Floats

_ATLAS_PATH = Path(__file__).parents[1] / "pages" / "vendor" / "countries-50m.json.gz"
_MIN_EXTENT_DEGREES = 1.5
"""In a smaller region, the error of the outlines would put coastal points in the sea."""


def has_basemap(low: Floats, high: Floats) -> bool:
    """Return whether the region between the corners `low` and `high` is large enough for country outlines."""
    return max(high - low) >= _MIN_EXTENT_DEGREES


def clip_countries(low: Floats, high: Floats, cell_count: int) -> list[Floats]:
    """Return the country polygons between the (longitude, latitude) corners `low` and `high`.

    Each keeps one vertex per cell of a grid with `cell_count` cells along its longer side.
    """
    cell_size, polygons = max(high - low) / cell_count, []
    for ring in _iterate_rings():
        for shift in (-360, 0, 360):
            shifted = ring + np.array([shift, 0])
            if (shifted.max(axis=0) < low).any() or (shifted.min(axis=0) > high).any():
                continue
            clipped = shifted.clip(low, high)
            is_new_cell = np.diff((clipped / cell_size).round(), axis=0, prepend=np.nan).any(axis=1)
            if is_new_cell.sum() > 5:
                polygons.append(clipped[is_new_cell])
    return polygons


def _iterate_rings() -> Iterator[Floats]:
    """Yield each ring of each polygon in the TopoJSON atlas, with longitudes continuous across 180°."""
    atlas = json.loads(gzip.decompress(_ATLAS_PATH.read_bytes()))
    scale, translation = atlas["transform"]["scale"], atlas["transform"]["translate"]
    arcs = [np.cumsum(arc, axis=0) * scale + translation for arc in atlas["arcs"]]
    for country in atlas["objects"]["countries"]["geometries"]:
        for indices in country["arcs"] if country["type"] == "Polygon" else chain(*country["arcs"]):
            ring = np.vstack([arcs[index] if index >= 0 else arcs[~index][::-1] for index in indices])
            ring[:, 0] = np.unwrap(ring[:, 0], period=360)
            if abs(ring[-1, 0] - ring[0, 0]) > 180:
                # Antarctica circles the globe, so its ring is closed through the pole.
                ring = np.vstack([ring, [ring[-1, 0], -90], [ring[0, 0], -90]])
            yield ring
