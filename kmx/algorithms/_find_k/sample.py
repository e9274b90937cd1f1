"""The sample on which k is selected: small enough for repeated fits, deduplicated and dequantized."""

import numpy as np

from kmx.numeric.dequantization import STEP_RTOL, estimate_quantization_steps
from kmx.numeric.neighbors import compute_neighbor_distances
from kmx.numeric.random_stream import RandomStream
from kmx.numeric.validation import validate_feature_range
from kmx.records import Floats

_MAX_ROWS = 20_000
_MAX_WIDE_ROWS = 5_000
_MAX_VALUES = 400_000
_MAX_FEW_DISTINCT = 32
MAX_QUERY_ROWS = 200
"""The number of sampled rows from which neighbor distances are estimated."""
_DENSE_LATTICE_FRACTION = 0.85
"""A lattice is dense if this fraction of its rows have a neighbor within one step."""
_MAX_GROUPED_SPACING = 0.25
"""A few distinct rows are grouped if their median second-neighbor distance is below this many standard deviations."""


def compute_total_std(X: Floats) -> float:
    """Return the square root of the summed feature variances of `X`."""
    return float(np.sqrt((X - X[0]).var(axis=0).sum()))


def build_search_sample(X: Floats, rng: RandomStream) -> Floats:
    """Return a sample of `X` with duplicate observations removed and quantized features dequantized.

    Otherwise each repeated row would appear as a dense cluster, and each step of a rating as a low-density region.
    """
    sample = rng.sample_rows(X, min(_MAX_ROWS, max(_MAX_WIDE_ROWS, _MAX_VALUES // X.shape[1])))
    validate_feature_range(sample)
    keys = ((sample - sample[0]) * (1 + rng.draw_uniform(X.shape[1]))).sum(axis=1)
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    median_count = int(np.sort(counts)[len(counts) // 2])
    are_few = len(first_indices) <= min(_MAX_FEW_DISTINCT, 2 * median_count)
    steps = estimate_quantization_steps(sample, sample[first_indices] if are_few else None)
    if len(first_indices) < len(sample) and _should_deduplicate(sample[first_indices], steps, rng, are_few=are_few):
        sample = sample[np.sort(first_indices)]
    return sample + steps * (rng.draw_uniform(sample.size).reshape(sample.shape) - 0.5) if steps.any() else sample


def _should_deduplicate(distinct: Floats, steps: Floats, rng: RandomStream, *, are_few: bool) -> bool:
    """Return whether the duplicates of the `distinct` rows are copies of one observation."""
    if not are_few:
        # On a dense lattice, equal rows are separate observations.
        spacing = np.quantile(
            compute_neighbor_distances(rng.sample_rows(distinct, MAX_QUERY_ROWS), distinct, 1), _DENSE_LATTICE_FRACTION
        )
        return bool(spacing > (1 + STEP_RTOL) * np.sqrt((steps**2).sum()))
    # Each of a few distinct rows is its own cluster, unless they form groups of three or more.
    spacing = np.median(compute_neighbor_distances(distinct, distinct, 2))
    return not steps.any() and bool(spacing < _MAX_GROUPED_SPACING * compute_total_std(distinct))
