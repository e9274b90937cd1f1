"""Similarities from points, a dense matrix or a sparse one, read a block at a time."""

from collections.abc import Callable
from copy import copy
from math import ceil
from typing import Any

import numpy as np

from kmx.algorithms._ap.arrays import (
    EUCLIDEAN,
    MANHATTAN,
    PRECOMPUTED,
    ROW_BATCH_SIZE,
    SQUARED_EUCLIDEAN,
    STRIDE,
    Columns,
    Indices,
    NeighborLists,
    SimilaritySource,
)
from kmx.algorithms._ap.kernels import fill_similarities
from kmx.algorithms._ap.neighbors import allocate_neighbor_lists, fill_neighbor_lists
from kmx.errors import KmxError
from kmx.numeric.jit.kernels import run_ranges
from kmx.records import Floats, Ints

# Between unit vectors, the cosine distance is half the squared distance.
_KINDS = {
    "euclidean": (SQUARED_EUCLIDEAN, -1.0),
    "plain-euclidean": (EUCLIDEAN, -1.0),
    "manhattan": (MANHATTAN, -1.0),
    "cosine": (SQUARED_EUCLIDEAN, -0.5),
    "precomputed": (PRECOMPUTED, 1.0),
}
_BLOCK_SIZE = 2**17
"""The number of similarities per block, chosen to fit in the CPU cache."""
_MAX_MAGNITUDE = 1e280
"""The bound on a similarity below which a sum over any number of rows cannot overflow."""


class Similarities:
    """s(i, k) for points, or for a dense matrix with affinity "precomputed".

    `weights` counts the duplicate rows that each point represents.
    """

    def __init__(self, values: Floats, affinity: str, weights: Floats | None = None) -> None:
        self.n, self.weights = values.shape[0], weights
        kind, factor = _KINDS[affinity]
        self.is_matrix = kind == PRECOMPUTED
        self._set_source(kind, values, factor)

    def _set_source(self, kind: int, values: Floats, factor: float) -> None:
        # Read-only either way, so that one compiled kernel serves both.
        values = np.ascontiguousarray(values, np.float64).view()
        values.flags.writeable = False
        self.rows = SimilaritySource(kind, values, np.full(self.n, factor))
        self.weighted_rows = (
            self.rows if self.weights is None else SimilaritySource(kind, values, factor * self.weights)
        )
        self.pair_work = 2 if kind == PRECOMPUTED else values.shape[1] + 2
        self.all_columns = self.select_columns(np.arange(self.n))

    def cache_matrix(self) -> None:
        """Compute and store the full similarity matrix, which is faster for few points with many features."""
        blocks = self.map_row_blocks(lambda rows: self.compute_block(rows, self.all_columns), self.n)
        self._set_source(PRECOMPUTED, np.concatenate(blocks), 1.0)

    def drop_weights(self) -> Similarities:
        """Return a shallow copy in which every point has weight 1."""
        result = copy(self)
        result.weights, result.weighted_rows = None, self.rows
        return result

    def select_columns(self, ids: Ints) -> Columns:
        """Return the rows `ids` in the column layout of the kernels."""
        kind, values, _ = self.rows
        return Columns(ids.astype(np.uint32), np.empty((0, 0)) if kind == PRECOMPUTED else values[ids].T.copy())

    def compute_block(self, rows: Ints, columns: Columns, start: int = 0, *, weighted: bool = False) -> Floats:
        """Return the similarities of `rows` to `columns[start:]`, multiplied by the row weights if `weighted`."""
        out = np.empty((rows.size, columns.ids.size - start))
        fill_similarities(self.weighted_rows if weighted else self.rows, rows, columns, start, columns.ids.size, out)
        return out

    def map_row_blocks[T](self, function: Callable[[Ints], T], width: int, max_rows: int = _BLOCK_SIZE) -> list[T]:
        """Apply `function` in parallel to consecutive batches of row indices, sized for blocks of `width` columns."""
        step = min(max(ROW_BATCH_SIZE, _BLOCK_SIZE // width), max_rows)

        def map_blocks(start: int, stop: int) -> list[T]:
            return [function(np.arange(g * step, min((g + 1) * step, self.n))) for g in range(start, stop)]

        parts = run_ranges(map_blocks, ceil(self.n / step), work=self.n * width * self.pair_work / 4, split=8)
        return [result for part in parts for result in part]

    def count_list_entries(self, length: int) -> int:
        """Return the number of entries that `build_neighbor_lists(length)` allocates."""
        return self.n * length

    def build_neighbor_lists(self, length: int) -> NeighborLists:
        """Return up to `length` most similar columns for each row."""
        neighbors, all_columns = allocate_neighbor_lists(np.full(self.n, length)), self.all_columns

        def fill_rows(rows: Ints) -> None:
            block = self.compute_block(rows, all_columns, weighted=True)
            block[rows - rows[0], rows] = -np.inf
            bounds = np.arange(rows.size + 1) * self.n
            fill_neighbor_lists(neighbors, int(rows[0]), bounds, np.empty(0, np.uint32), block.ravel())

        self.map_row_blocks(fill_rows, self.n)
        return neighbors

    def find_nearest(self, columns: Columns, excluded: Ints | None = None) -> tuple[Ints, Floats]:
        """Return each row's most similar index into `columns`, other than `excluded[row]`, and that similarity."""
        positions, values = np.empty(self.n, np.int64), np.empty(self.n)

        def search_rows(rows: Ints) -> None:
            block = self.compute_block(rows, columns)
            if excluded is not None:
                block[rows - rows[0], excluded[rows]] = -np.inf
            positions[rows] = block.argmax(axis=1)
            values[rows] = block[rows - rows[0], positions[rows]]

        self.map_row_blocks(search_rows, columns.ids.size)
        return positions, values

    def compute_cluster_totals(self, labels: Ints, preferences: Floats) -> Floats:
        """Return, for each row, the net similarity of its cluster in `labels` with that row as the exemplar."""
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
        ends, totals = np.cumsum(sizes), np.empty(self.n)

        def sum_similarities(ranks: Ints) -> None:
            ids = order[ranks]
            first = ends[labels[ids[0]]] - sizes[labels[ids[0]]]
            members = order[first : ends[labels[ids[-1]]]]
            block = self.compute_block(members, self.select_columns(ids), weighted=True)
            block[ranks - first, ranks - ranks[0]] = preferences[ids]
            block[labels[members, None] != labels[ids]] = 0.0
            totals[ids] = block.sum(axis=0)

        # Each batch is compared with every cluster that it overlaps, so small batches waste less work.
        self.map_row_blocks(sum_similarities, int(sizes.max()), max_rows=96)
        return totals

    def is_constant(self) -> bool:
        """Return whether all off-diagonal similarities are equal, as in the identity matrix."""
        first = self.compute_block(np.arange(1), self.all_columns)[0, 1:]

        def is_block_constant(rows: Ints) -> bool:
            block = self.compute_block(rows, self.all_columns)
            block[rows - rows[0], rows] = first[0]
            return bool((block == first[0]).all())

        return (
            self.weights is None
            and bool((first == first[0]).all())
            and all(self.map_row_blocks(is_block_constant, self.n))
        )

    def compute_max(self) -> float:
        """Return the maximum off-diagonal similarity of a matrix, or the upper bound 0 for points."""
        if not self.is_matrix:
            return 0.0

        def compute_block_max(rows: Ints) -> float:
            block = self.compute_block(rows, self.all_columns)
            block[rows - rows[0], rows] = -np.inf
            return float(block.max())

        return max(self.map_row_blocks(compute_block_max, self.n))


class SparseSimilarities(Similarities):
    """s(i, k) for the pairs that a SciPy sparse matrix stores, explicit zeros included."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(np.empty((matrix.shape[0], 0)), "precomputed")
        matrix = matrix.tocsr().astype(np.float64)
        matrix.sum_duplicates()
        sources = np.repeat(np.arange(self.n), np.diff(matrix.indptr))
        is_edge = (sources != matrix.indices) & (matrix.data > -np.inf)
        self.sources, self.targets = sources[is_edge], matrix.indices[is_edge]
        self.edge_values = matrix.data[is_edge]

    def _invert_indices(self, ids: Ints | Indices) -> Ints:
        positions = np.full(self.n, -1)
        positions[ids] = np.arange(ids.size)
        return positions

    def compute_block(self, rows: Ints, columns: Columns, start: int = 0, *, weighted: bool = False) -> Floats:
        ids = columns.ids[start:]
        out = np.full((rows.size, ids.size), -np.inf)
        i, k = self._invert_indices(rows)[self.sources], self._invert_indices(ids)[self.targets]
        inside = (i >= 0) & (k >= 0)
        out[i[inside], k[inside]] = self.edge_values[inside]
        return out

    def count_list_entries(self, length: int) -> int:
        return self.edge_values.size + self.n * STRIDE

    def build_neighbor_lists(self, length: int) -> NeighborLists:
        bounds = np.searchsorted(self.sources, np.arange(self.n + 1))
        neighbors = allocate_neighbor_lists(np.diff(bounds))
        fill_neighbor_lists(neighbors, 0, bounds, self.targets.astype(np.uint32), self.edge_values)
        return neighbors

    def find_nearest(self, columns: Columns, excluded: Ints | None = None) -> tuple[Ints, Floats]:
        ranks = self._invert_indices(columns.ids)[self.targets]
        usable = np.flatnonzero((ranks >= 0) & (ranks != (-1 if excluded is None else excluded[self.sources])))
        usable = usable[np.lexsort((-self.edge_values[usable], self.sources[usable]))]
        rows, first = np.unique(self.sources[usable], return_index=True)
        positions, values = np.zeros(self.n, np.int64), np.full(self.n, -np.inf)
        positions[rows], values[rows] = ranks[usable[first]], self.edge_values[usable[first]]
        return positions, values

    def compute_cluster_totals(self, labels: Ints, preferences: Floats) -> Floats:
        inside = labels[self.sources] == labels[self.targets]
        totals = preferences + np.bincount(self.targets[inside], self.edge_values[inside], self.n)
        links_all_members = np.bincount(self.targets[inside], minlength=self.n) == np.bincount(labels)[labels] - 1
        return np.where(links_all_members, totals, -np.inf)

    def is_constant(self) -> bool:
        return self.edge_values.size in (0, self.n * (self.n - 1)) and bool(
            (self.edge_values == self.compute_max()).all()
        )

    def compute_max(self) -> float:
        return float(self.edge_values.max(initial=-np.inf))


def wrap_similarity_matrix(matrix: Any) -> Similarities:
    """Validate the precomputed dense or sparse `matrix`, and return it as `Similarities`."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise KmxError(
            f"X must be square with affinity='precomputed'; got shape {matrix.shape}.",
            "For rows of features, use affinity='euclidean'.",
        )
    is_dense = isinstance(matrix, np.ndarray)
    if not (maximum := (matrix if is_dense else matrix.tocsr().data).max(initial=0.0)) < _MAX_MAGNITUDE:
        raise KmxError(
            f"Similarities in X must be below {_MAX_MAGNITUDE:g} and not NaN; got {maximum:g}.",
            "Give finite numbers, with -inf for a pair that has no edge.",
        )
    return Similarities(matrix, "precomputed") if is_dense else SparseSimilarities(matrix)


def prepare_points(X: Floats, affinity: str) -> Floats:
    """Validate `X` for `affinity`, and return it with rows normalized to unit length if that is "cosine"."""
    if affinity != "cosine":
        value_range, max_range = float(X.max()) - float(X.min()), (_MAX_MAGNITUDE / X.shape[1]) ** 0.5
        if value_range > max_range:
            problem = f"The range of X must be at most {max_range:.3g} to square distances; got {value_range:.3g}."
            raise KmxError(problem, "Scale the columns.")
        return X
    max_abs = np.abs(X).max(axis=1, keepdims=True)
    if not max_abs.all():
        raise KmxError(
            f"affinity='cosine' requires nonzero rows; X[{max_abs.argmin()}] is all zeros.",
            "Drop such rows, or use another affinity.",
        )
    scaled = X / max_abs
    return scaled / np.sqrt((scaled * scaled).sum(axis=1, keepdims=True))
