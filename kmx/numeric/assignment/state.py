"""The arrays that the kernels of one k-means run share. `iteration` explains the bounds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.jit.lanes import FLOAT32_LANES as LANES
from kmx.numeric.jit.lanes import inner_kernel
from kmx.records import Floats, Ints

Float32Array = NDArray[np.float32]
Indices = NDArray[np.uint32]
FloatMatrix = NDArray[np.float64] | NDArray[np.float32]

# Indices into `LloydState.statistics`.
INERTIA, INERTIA_DECREASE, N_EVALUATED, N_ITERATIONS = range(4)

_MAX_HISTORY_LENGTH = 1000


class LloydState(NamedTuple):
    """The state of one k-means run. `slack`, `influence_radii` and `slack_losses` are in the units of `scaled`."""

    X: FloatMatrix
    weights: Floats | None
    is_spherical: bool
    """Whether the centers are normalized to unit length, for the cosine distance."""
    scaled: Float32Array
    """`(X - origin) * scale` in float32. It has no rows when `ElkanBounds` assigns the labels."""
    origin: Floats
    scale: float
    labels: Indices
    """k for an unassigned row."""
    slack: Float32Array
    sizes: Ints
    cluster_weights: Floats
    """Per cluster, the inertia added per squared unit of center displacement: its total weight, unless spherical."""
    sums: Floats
    """Shape (k, 2, d + 1): each cluster's weighted sum and total weight, then their compensation terms."""
    centers: Floats
    next_centers: Floats
    """The positions to which `shift_centers` moves `centers`."""
    scaled_centers: Float32Array
    """Shape (d, more than k), padded with infinity."""
    influence_radii: Float32Array
    """Per cluster, an upper bound on slack + 2 * distance to the center, over its rows."""
    slack_losses: Float32Array
    """Per cluster, the amount to subtract from its rows' slack at the next `reassign_rows`."""
    statistics: Floats
    """The inertia, its decrease in this iteration, the rows evaluated in the last one, and the iteration count."""
    decrease_history: Floats
    """The inertia decrease of each iteration. The last element accumulates all later iterations."""
    moved_rows: Indices
    new_labels: Indices
    """The pending moves: `moved_rows[i]` goes to cluster `new_labels[i]`."""
    shifts: Float32Array
    decreases: Floats
    """Scratch buffers: `shifts` per cluster, and `decreases` per feature."""


def create_state(
    X: FloatMatrix,
    weights: Floats | None,
    is_spherical: bool,
    scaled: Float32Array,
    origin: Floats,
    scale: float,
    centers: Floats,
) -> LloydState:
    """Return a state with every row unassigned. The first `shift_centers` initializes its `scaled_centers`."""
    n, (k, d) = len(X), centers.shape
    padded = k + LANES
    centers = np.array(centers, dtype=np.float64, order="C")
    return LloydState(
        *(X, weights, is_spherical, scaled, origin, scale),
        labels=np.full(n, k, np.uint32),
        slack=np.zeros(n, np.float32),
        sizes=np.zeros(k, np.int64),
        cluster_weights=np.zeros(k),
        sums=np.zeros((k, 2, d + 1)),
        centers=centers,
        next_centers=centers.copy(),
        scaled_centers=np.full((d, padded), np.inf, np.float32),
        influence_radii=np.zeros(padded, np.float32),
        slack_losses=np.zeros(padded, np.float32),
        statistics=np.array([np.inf, np.inf, n, 0]),
        decrease_history=np.zeros(_MAX_HISTORY_LENGTH),
        moved_rows=np.empty(n, np.uint32),
        new_labels=np.empty(n, np.uint32),
        shifts=np.zeros(2 * padded, np.float32),
        decreases=np.zeros(d),
    )


@inner_kernel
def get_weight(weights: Floats | None, row: int) -> float:
    """Return the weight of `row`. Numba specializes on `weights=None`, so unweighted runs have no overhead."""
    if weights is None:
        return 1.0
    return weights[row]


def get_checkpoint_arrays(state: LloydState) -> list[np.ndarray]:
    """Return the arrays that must be copied in order to restore `state` later."""
    centers = state.centers, state.next_centers, state.scaled_centers
    bounds = state.slack, state.influence_radii, state.slack_losses
    return [state.labels, state.statistics, state.cluster_weights, state.sizes, state.sums, *centers, *bounds]
