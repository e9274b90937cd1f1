"""Encoding cyclic and geographic columns as coordinates whose Euclidean distances follow the circle or the globe."""

from dataclasses import replace

import numpy as np

from kmx.preprocessing._base import Transformer, format_columns, get_column_names
from kmx.records import Dataset, Floats

_MAX_PROJECTED_ANGLE = 60
"""In degrees from the center. Within it, the projection stretches no distance by more than 21%."""
_PROJECTED_QUANTILE = 0.99


class CoordinateEncoder(Transformer):
    """Map a cyclic column to a circle whose circumference is its period, and a location to a map or a sphere.

    Short distances keep the column's unit, which for a location is a degree of arc. A regional data set gets the
    azimuthal equidistant projection around its center, and a worldwide one three coordinates. Each input column keeps
    its index, and additional coordinates are appended. Missing values stay NaN.
    """

    def fit(self, dataset: Dataset) -> None:
        types = dataset.column_types
        latitudes = {column_type.location: j for j, column_type in types.items() if column_type.axis == "latitude"}
        self.location_columns_: list[list[int]] = []
        self.cyclic_columns_: list[int] = []
        for j, column_type in sorted(types.items()):
            if column_type.axis == "longitude" and column_type.location in latitudes:
                self.location_columns_.append([latitudes.pop(column_type.location), j])
            elif column_type.period:
                self.cyclic_columns_.append(j)
        self.periods_ = [float(types[j].period) for j in self.cyclic_columns_]
        self.centers_ = [_find_projection_center(dataset.X[:, columns]) for columns in self.location_columns_]
        clauses = []
        if self.cyclic_columns_:
            clauses.append(f"{format_columns(dataset, self.cyclic_columns_)} around a circle")
        if self.location_columns_:
            clauses.append(f"{format_columns(dataset, np.ravel(self.location_columns_))} on the globe")
        self.description_ = f"Measured {', and '.join(clauses)}." if clauses else ""

    def transform(self, dataset: Dataset) -> Dataset:
        X, names = np.array(dataset.X, float), list(get_column_names(dataset))
        appended: list[Floats] = []
        groups: list[tuple[int, ...]] = []
        for j, period in zip(self.cyclic_columns_, self.periods_, strict=True):
            radius = period / (2 * np.pi)
            angles = X[:, j] % period / radius
            groups.append((j, X.shape[1] + len(appended)))
            # Rounded, so that mirror images are equal and not 1e-16 apart.
            X[:, j] = radius * np.cos(angles).round(12)
            appended.append(radius * np.sin(angles).round(12))
            names.append(f"{names[j]} (sin)")
            names[j] += " (cos)"
        for columns, center in zip(self.location_columns_, self.centers_, strict=True):
            vectors = _convert_to_vectors(X[:, columns])
            if center:
                X[:, columns] = _project_vectors(vectors, center)
                groups.append(tuple(columns))
            else:
                groups.append((*columns, X.shape[1] + len(appended)))
                X[:, columns] = np.degrees(vectors[:, [2, 1]])
                appended.append(np.degrees(vectors[:, 0]))
                names.append(f"{names[columns[1]]} (depth)")
        encoded = {j for group in groups for j in group}
        return replace(
            dataset,
            X=np.column_stack([X, *appended]),
            feature_names=tuple(names),
            column_types={j: column_type for j, column_type in dataset.column_types.items() if j not in encoded},
            coordinate_groups=(*dataset.coordinate_groups, *groups),
        )

    def describe_fit(self) -> str:
        return self.description_


def _convert_to_vectors(locations: Floats) -> Floats:
    """Return the unit vector of each (latitude, longitude) in `locations`; all NaN if either is missing."""
    latitude, longitude = np.radians(locations).T
    z = np.where(np.isnan(longitude), np.nan, np.sin(latitude))
    return np.column_stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), z])


def _find_projection_center(locations: Floats) -> list[float]:
    """Return the (latitude, longitude) of the centroid of `locations`, or [] if they are too far from it."""
    vectors = _convert_to_vectors(locations)
    if not len(vectors := vectors[~np.isnan(vectors[:, 0])]):
        return []
    x, y, z = vectors.mean(axis=0)
    # Rounded, since the last digits depend on the row order.
    center = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(4)
    cosine = np.quantile(vectors @ _convert_to_vectors(center[None])[0], 1 - _PROJECTED_QUANTILE)
    return center.tolist() if cosine >= np.cos(np.radians(_MAX_PROJECTED_ANGLE)) else []


def _project_vectors(vectors: Floats, center: list[float]) -> Floats:
    """Return the degrees of arc north and east of `center` in the azimuthal equidistant projection."""
    latitude, longitude = center
    axes = _convert_to_vectors(np.array([[latitude + 90, longitude], [0, longitude + 90], center]))
    # Not a matrix product, whose last bit depends on the number of rows.
    north, east, up = (vectors[:, None, :] * axes).sum(axis=2).T
    angle, bearing = np.degrees(np.arctan2(np.hypot(north, east), up)), np.arctan2(east, north)
    return np.column_stack([angle * np.cos(bearing), angle * np.sin(bearing)])


TRANSFORMER = CoordinateEncoder
