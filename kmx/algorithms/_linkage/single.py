"""Single linkage as a Euclidean minimum spanning tree, by Prim's algorithm in memory linear in the rows."""

import numpy as np

from kmx.algorithms._linkage.tree import Edges
from kmx.numeric.jit.lanes import broadcast_scalar, compare_less, load_lanes, select_min, store_lanes, vector_kernel
from kmx.numeric.tiles import TILE_ROWS, build_tiles, copy_tile_row, fill_squared_euclidean
from kmx.records import Floats, Ints

# A kernel cannot be interrupted, so each call does about this many operations.
_WORK_PER_CALL = 10**9
_ALL_LANES = 0xFF


def build_single_edges(X: Floats) -> Edges:
    """Return the merges of single linkage on `X`.

    Joining each row to the one that Prim's algorithm added before it gives the same hierarchy as the tree's own
    edges (Müllner 2011). As in SciPy, a tie goes to the lowest row index.
    """
    n_edges = len(X) - 1
    edges = Edges(np.empty(n_edges, np.int64), np.empty(n_edges, np.int64), np.empty(n_edges))
    tiles, point = build_tiles(X[1:]), X[0].copy()
    n_slots = len(tiles) * TILE_ROWS
    frontier = tiles, np.arange(1, n_slots + 1), np.full(n_slots, np.inf)
    step = max(1, _WORK_PER_CALL // X.size)
    for start in range(0, n_edges, step):
        _add_edges(start, min(start + step, n_edges), *frontier, point, np.empty(TILE_ROWS), *edges)
    return edges._replace(heights=np.sqrt(edges.heights))


@vector_kernel
def _add_edges(
    start: int,
    stop: int,
    tiles: Floats,
    rows: Ints,
    min_squares: Floats,
    point: Floats,
    squares: Floats,
    sources: Ints,
    targets: Ints,
    heights: Floats,
) -> None:
    """Add the edges `start:stop`, with squared `heights`. `point` is the row that joined the tree last.

    The leading slots of `tiles` contain the `rows` outside the tree, with the squared distance to their nearest row
    in the tree in `min_squares`.
    """
    for edge in range(start, stop):
        last, best, best_square = len(heights) - 1 - edge, 0, np.inf
        for tile in range(last // TILE_ROWS + 1):
            fill_squared_euclidean(point, tiles, tile, tile + 1, squares)
            for lane in range(0, TILE_ROWS, 8):
                first = tile * TILE_ROWS + lane
                minima = select_min(load_lanes(squares, lane), load_lanes(min_squares, first))
                store_lanes(min_squares, first, minima)
                if compare_less(broadcast_scalar(best_square), minima) != _ALL_LANES:
                    for slot in range(first, first + 8):
                        if (min_squares[slot], rows[slot]) < (best_square, rows[best]):
                            best, best_square = slot, min_squares[slot]
        sources[edge], targets[edge], heights[edge] = targets[edge - 1] if edge else 0, rows[best], best_square
        copy_tile_row(tiles, best, point)
        for feature in range(len(point)):
            tiles[best // TILE_ROWS, feature, best % TILE_ROWS] = tiles[last // TILE_ROWS, feature, last % TILE_ROWS]
        rows[best], min_squares[best] = rows[last], min_squares[last]
        tiles[last // TILE_ROWS, 0, last % TILE_ROWS] = min_squares[last] = np.inf
