"""Synthetic data sets that are bit-identical on every platform and NumPy release.

Draws come from RandomState, whose streams are frozen. Results of the C library's
logarithm and sine are rounded before use, and everything else is basic IEEE arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from numpy.random import RandomState

from kmx.errors import KmxError
from kmx.records import OUTLIER, Dataset, Floats, Ints

MAX_VALUES = 200_000_000
"""Rows times columns."""
MAX_FEATURES = 10_000
MAX_CLUSTERS = 1_000

Count = Annotated[int, Ge(1)]
FeatureCount = Annotated[int, Ge(1), Le(MAX_FEATURES)]
ClusterCount = Annotated[int, Ge(1), Le(MAX_CLUSTERS)]
Coordinate = Annotated[float, Ge(-1e100), Le(1e100)]
Length = Annotated[float, Gt(0), Le(1e50)]
Noise = Annotated[float, Ge(0), Le(1e50)]
Seed = Annotated[int, Ge(0), Lt(2**32)]

_DECIMALS = 6
_CENTER_CANDIDATES = 8
_CENTER_GRID = 2**16
_OUTLIER_CLEARANCE = 4.0


@dataclass(frozen=True)
class Blobs:
    """Isotropic Gaussian clusters with optional outliers."""

    n_samples: Count | list[Count] = 300
    """The total row count, or one per cluster."""
    n_features: FeatureCount | None = None
    """Defaults to the dimension of `centers`, or 2."""
    centers: ClusterCount | list[list[Coordinate]] | None = None
    """A count or coordinates. Defaults to the length of `n_samples` or `spread`, or 3."""
    spread: Length | list[Length] = 1.0
    """The standard deviation along each column, for all clusters or for each."""
    separation: Length | None = None
    """The distance between the two closest random centers, in units of their mean `spread`. Defaults to 8."""
    outliers: Annotated[int, Ge(0)] = 0
    """The number of additional rows, of class -1, far from every cluster."""
    seed: Seed = 0

    def generate_dataset(self) -> Dataset:
        count = _infer_cluster_count(
            3, centers=self.centers, n_samples=_get_sequence(self.n_samples), spread=_get_sequence(self.spread)
        )
        n_features = self._infer_feature_count()
        sizes = _compute_cluster_sizes(self.n_samples, count, n_features, self.outliers)
        spreads = np.broadcast_to(np.asarray(self.spread, dtype=np.float64), count)
        random = RandomState(self.seed)
        if isinstance(self.centers, list):
            centers = np.array(self.centers, dtype=np.float64)
        else:
            centers = _draw_centers(random, spreads, n_features) * (self.separation or 8.0)
        y = _draw_shuffled_labels(random, sizes, self.outliers)
        X = draw_normal(random, len(y), n_features)
        X *= spreads[y, None]
        X += centers[y]
        X[y == OUTLIER] = _draw_outliers(random, self.outliers, centers, spreads)
        return _build_dataset("blobs", X, y, count, self.seed)

    def _infer_feature_count(self) -> int:
        if not isinstance(self.centers, list):
            return self.n_features or 2
        if self.separation is not None:
            raise KmxError("separation does not apply if centers lists coordinates.", "Remove it, or give a count.")
        n_features = self.n_features or max(len(self.centers[0]), 1)
        if any(len(center) != n_features for center in self.centers):
            raise KmxError(f"Each item of centers must have {n_features} coordinates.", "Give one for each column.")
        return n_features


@dataclass(frozen=True)
class Moons:
    """Two interlocking half circles of radius 1."""

    n_samples: Count | list[Count] = 300
    """The total row count, or one per moon."""
    noise: Noise = 0.05
    """The standard deviation added to each coordinate."""
    seed: Seed = 0

    def generate_dataset(self) -> Dataset:
        if isinstance(self.n_samples, list) and len(self.n_samples) != 2:
            raise KmxError(f"n_samples lists {len(self.n_samples)} sizes for 2 moons.", "Give 2, or a total.")
        upper, lower = _compute_cluster_sizes(self.n_samples, 2, 2)
        arcs = [
            _compute_unit_circle_points(np.linspace(0, np.pi, upper)),
            [1.0, 0.5] - _compute_unit_circle_points(np.linspace(0, np.pi, lower)),
        ]
        return _sample_noisy_curves("moons", arcs, self.noise, self.seed)


@dataclass(frozen=True)
class Rings:
    """Concentric circles."""

    n_samples: Count | list[Count] = 300
    """The total row count, or one per ring."""
    radii: list[Length] | None = None
    """By default 1, 2 and so on: one for each size, or two rings."""
    noise: Noise = 0.05
    """The standard deviation added to each coordinate."""
    seed: Seed = 0

    def generate_dataset(self) -> Dataset:
        count = _infer_cluster_count(2, radii=self.radii, n_samples=_get_sequence(self.n_samples))
        circles = [
            radius * _compute_unit_circle_points(np.linspace(0, 2 * np.pi, size, endpoint=False))
            for radius, size in zip(
                self.radii or range(1, count + 1), _compute_cluster_sizes(self.n_samples, count, 2), strict=True
            )
        ]
        return _sample_noisy_curves("rings", circles, self.noise, self.seed)


@dataclass(frozen=True)
class Boxes:
    """Uniform points in squares or cubes, with the rows in the boxes' order."""

    ranges: list[list[Coordinate]] = field(default_factory=lambda: [[1.0, 3.0], [0.0, 1.0], [3.0, 4.0]])
    """[low, high] for each box, along every column."""
    n_samples: Count | list[Count] = 300
    """The total row count, or one per box."""
    n_features: FeatureCount = 2
    seed: Seed = 0

    def generate_dataset(self) -> Dataset:
        count = _infer_cluster_count(1, ranges=self.ranges, n_samples=_get_sequence(self.n_samples))
        for bounds in self.ranges:
            if len(bounds) != 2 or bounds[0] >= bounds[1]:
                raise KmxError(f"Invalid value {bounds!s:.60} in ranges.", "Give [low, high] with low < high.")
        y = np.repeat(np.arange(count), _compute_cluster_sizes(self.n_samples, count, self.n_features))
        low, high = np.array(self.ranges, dtype=np.float64).T
        X = RandomState(self.seed).random_sample((len(y), self.n_features))
        X *= (high - low)[y, None]
        X += low[y, None]
        return _build_dataset("boxes", X, y, count, self.seed)


GENERATORS: dict[str, type] = {"blobs": Blobs, "moons": Moons, "rings": Rings, "boxes": Boxes}


def _get_sequence(value: float | Sequence[float]) -> Sequence[float] | None:
    return value if isinstance(value, Sequence) else None


def _infer_cluster_count(default: int, **settings: int | Sequence[object] | None) -> int:
    """Return the cluster count implied by all `settings` (counts or lists), or `default` if all are None."""
    counts = {name: len(v) if isinstance(v, Sequence) else v for name, v in settings.items() if v is not None}
    if len(set(counts.values())) > 1:
        received = ", ".join(f"{name} gives {count}" for name, count in counts.items())
        raise KmxError(f"The numbers of clusters differ: {received}.", "Give one entry for each cluster.")
    for name, count in counts.items():
        if not 1 <= count <= MAX_CLUSTERS:
            raise KmxError(f"{name} gives {count:,} clusters.", f"Give 1 to {MAX_CLUSTERS:,}.")
        return count
    return default


def _compute_cluster_sizes(n_samples: int | list[int], count: int, n_features: int, outliers: int = 0) -> list[int]:
    """Split `n_samples` among `count` clusters. Raises KmxError before allocation if MAX_VALUES is exceeded."""
    if isinstance(n_samples, list):
        sizes = n_samples
    elif n_samples < count:
        raise KmxError(f"n_samples must be at least the cluster count {count}; got {n_samples}.", "Increase it.")
    else:
        sizes = [n_samples // count + (cluster < n_samples % count) for cluster in range(count)]
    n_rows = sum(sizes) + outliers
    if n_rows * n_features > MAX_VALUES:
        raise KmxError(
            f"{n_rows:,} rows of {n_features:,} columns exceed the limit of {MAX_VALUES:,} values.",
            "Reduce n_samples or n_features.",
        )
    return sizes


def _draw_shuffled_labels(random: RandomState, sizes: list[int], outliers: int) -> Ints:
    y = np.repeat([*range(len(sizes)), OUTLIER], [*sizes, outliers])
    random.shuffle(y)
    return y


def draw_normal(random: RandomState, n_rows: int, n_features: int) -> Floats:
    draws = random.standard_normal((n_rows, n_features))
    return draws.round(_DECIMALS, out=draws)


def _compute_unit_circle_points(angles: Floats) -> Floats:
    return np.column_stack([np.cos(angles), np.sin(angles)]).round(_DECIMALS)


def _draw_centers(random: RandomState, spreads: Floats, n_features: int) -> Floats:
    """Draw centers by best-candidate sampling, scaled so that the closest two are their mean `spreads` apart."""
    # On an integer grid every sum below is exact, for any summation order in BLAS.
    centers = np.zeros((len(spreads), n_features))
    norms = np.zeros(len(spreads))
    min_separation = np.inf
    for index, spread in enumerate(spreads):
        shape = (_CENTER_CANDIDATES, n_features)
        candidates = random.randint(-_CENTER_GRID, _CENTER_GRID, shape, dtype=np.int64).astype(np.float64)
        candidate_norms = (candidates**2).sum(axis=1)
        squared = candidate_norms[:, None] + norms[:index] - 2 * candidates @ centers[:index].T
        separations = (2 * np.sqrt(squared) / (spreads[:index] + spread)).min(axis=1, initial=np.inf)
        best = separations.argmax()
        centers[index], norms[index] = candidates[best], candidate_norms[best]
        min_separation = min(min_separation, separations[best])
    return centers / min_separation


def _draw_outliers(random: RandomState, count: int, centers: Floats, spreads: Floats) -> Floats:
    """Draw `count` uniform points around `centers`, rejecting those inside any cluster's exclusion radius."""
    # Coordinates are relative to the first center; with a large offset, rounding would reject every point.
    origin = centers[0]
    centers = centers - origin
    radii = (np.sqrt(centers.shape[1]) + _OUTLIER_CLEARANCE) * spreads
    low = (centers - 2 * radii[:, None]).min(axis=0)
    high = (centers + 2 * radii[:, None]).max(axis=0)
    outliers = np.empty((0, len(origin)))
    while len(outliers) < count:
        points = low + (high - low) * random.random_sample((count - len(outliers), len(origin)))
        for center, radius in zip(centers, radii, strict=True):
            points = points[((points - center) ** 2).sum(axis=1) >= radius**2]
        outliers = np.vstack([outliers, points])
    return outliers + origin


def _sample_noisy_curves(name: str, curves: list[Floats], noise: float, seed: int) -> Dataset:
    random = RandomState(seed)
    y = _draw_shuffled_labels(random, [len(curve) for curve in curves], 0)
    X = noise * draw_normal(random, len(y), 2)
    X[np.argsort(y, kind="stable")] += np.vstack(curves)
    return _build_dataset(name, X, y, len(curves), seed)


def _build_dataset(name: str, X: Floats, y: Ints, n_classes: int, seed: int) -> Dataset:
    return Dataset(
        name,
        X,
        y.astype(np.int64, copy=False),
        class_names=tuple(map(str, range(n_classes))),
        feature_names=tuple(f"x{column + 1}" for column in range(X.shape[1])),
        source=f"Generated {name}, seed {seed}",
    )
