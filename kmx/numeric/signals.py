"""Features of rows that are images or series, whose neighboring columns are neighboring positions."""

from collections.abc import Callable

import numpy as np

from kmx.numeric.jit.kernels import run_tasks
from kmx.records import Floats

MIN_SERIES_LENGTH, MIN_IMAGE_SIDE, _MAX_ASPECT_RATIO = 24, 8, 3
_MAX_SERIES_ROUGHNESS, _MAX_IMAGE_ROUGHNESS = 0.5, 0.8
_GRID_SIZE, _ORIENTATION_COUNT = 7, 8
_WINDOW_COUNTS = (1, 2, 4, 8)
_BLOCK_VALUES = 2**16


def _compute_variogram(X: Floats, lag: int) -> float:
    """Return the mean squared difference between columns of `X` that are `lag` apart, relative to any two."""
    return float(((X[:, lag:] - X[:, :-lag]) ** 2).mean() / (2 * X.var(axis=1).mean() + 1e-300))


def find_image_width(X: Floats) -> int | None:
    """Return the width of the images that the rows of `X` hold line by line, or None if they are no images."""
    size, centered = X.shape[1], X - X.mean(axis=0)
    sides = range(MIN_IMAGE_SIDE, size // MIN_IMAGE_SIDE + 1)
    widths = [w for w in sides if size % w == 0 and 1 / _MAX_ASPECT_RATIO <= w * w / size <= _MAX_ASPECT_RATIO]
    if not widths or _compute_variogram(centered, 1) > _MAX_IMAGE_ROUGHNESS:
        return None
    # The pixel below is more similar than those two steps to its left and right.
    ratios = {}
    for width in widths:
        below, *beside = (_compute_variogram(centered, width + shift) for shift in (0, -2, 2))
        if below < _MAX_IMAGE_ROUGHNESS * min(1, *beside):
            ratios[width] = below
    return min(ratios, key=ratios.__getitem__, default=None)


def is_series(X: Floats) -> bool:
    """Return whether neighboring columns of `X` are alike in level and in variation, and less so further apart."""
    if X.shape[1] < MIN_SERIES_LENGTH:
        return False
    near, far = (_compute_variogram(X - X.mean(axis=0), lag) for lag in (1, X.shape[1] // 8))
    return max(near, _compute_variogram(X, 1)) < _MAX_SERIES_ROUGHNESS and near < _MAX_IMAGE_ROUGHNESS * far


def map_blocks(compute_features: Callable[[Floats], Floats], X: Floats) -> Floats:
    """Return `compute_features(X)`, computed in blocks of rows to bound the size of its temporary arrays."""
    blocks = np.array_split(X, min(len(X), X.size // _BLOCK_VALUES) or 1)
    return np.vstack(run_tasks(lambda index: compute_features(blocks[index]), len(blocks), work=100 * X.size))


def _build_windows(length: int, count: int) -> Floats:
    """Return `count` overlapping Gaussian windows over `length` positions, as columns that sum to 1."""
    offsets = (np.arange(length)[:, None] + 0.5) * count / length - (np.arange(count) + 0.5)
    windows = np.exp(-2 * offsets * offsets)
    return windows / windows.sum(axis=0)


def compute_image_features(X: Floats, width: int) -> Floats:
    """Return histograms of oriented gradients (Dalal and Triggs 2005) of the images of this `width` in `X`."""
    images = X.reshape(len(X), -1, width)
    vertical, horizontal = (np.gradient(images, axis=axis) for axis in (1, 2))
    magnitudes = np.hypot(vertical, horizontal)
    orientations = np.arctan2(vertical, horizontal) * (_ORIENTATION_COUNT / (2 * np.pi))
    left, right = _build_windows(images.shape[1], _GRID_SIZE).T, _build_windows(width, _GRID_SIZE)
    histograms = np.empty((len(X), _GRID_SIZE, _GRID_SIZE, _ORIENTATION_COUNT))
    for index in range(_ORIENTATION_COUNT):
        offsets = np.abs(orientations - (index - _ORIENTATION_COUNT // 2))
        shares = np.maximum(0, 1 - np.minimum(offsets, _ORIENTATION_COUNT - offsets))
        histograms[..., index] = left @ (magnitudes * shares) @ right
    # Normalizing each cell removes differences in lighting. The second term keeps blank cells near zero.
    totals = histograms.sum(axis=3, keepdims=True)
    histograms /= totals + 0.3 * totals.mean(axis=(1, 2), keepdims=True) + 1e-300
    features = histograms.reshape(len(X), -1)
    return np.sqrt(features / (features.sum(axis=1, keepdims=True) + 1e-300))


def compute_series_features(X: Floats) -> Floats:
    """Return each row's mean, and its rising, falling, convex and concave parts by scale and window.

    Pooling over windows makes the features tolerate shifts in time.
    """
    from scipy.ndimage import gaussian_filter1d

    length, means = X.shape[1], X.mean(axis=1, keepdims=True)
    windows = np.hstack([_build_windows(length, count) for count in _WINDOW_COUNTS])
    smoothed, features = X - means, [means]
    for octave in range(int(np.ceil(np.log2(length / 6)))):
        for order in (1, 2):
            derivative = gaussian_filter1d(smoothed, 2.0 ** min(octave, 3), order=order, mode="nearest")
            features += [np.sqrt(np.maximum(part, 0) @ windows) for part in (derivative, -derivative)]
        if octave >= 3:
            # Halving the resolution doubles the scale at a constant cost.
            stop = smoothed.shape[1] // 2 * 2
            smoothed, windows = smoothed[:, :stop:2] + smoothed[:, 1:stop:2], windows[:stop:2]
    return np.hstack(features)
